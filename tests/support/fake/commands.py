"""The commands of a fake host. Each gives its output, or a status and its output."""

import json
import re
import subprocess
from functools import partial

from support.fake.programs import LlamaServer

_QSFP = "enp1s0f0np0", "enP2p1s0f0np0", "enp1s0f1np1", "enP2p1s0f1np1"
_EARLYOOM = "[Service]\nExecStart=/usr/bin/earlyoom\n[Install]\nWantedBy=multi-user.target\n"
NOT_FOUND = 127, "command not found"


def on_files(name, host, *words, cwd=None):
    """The real program, on the host's own files. It takes no path inside another word."""
    is_path = re.compile(r"/(?!CN=)").match
    argv = [name, *(host.path(word) if is_path(word) else word for word in words)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    done = subprocess.run(argv, cwd=host.path(cwd or "/"), stdin=subprocess.DEVNULL, **output)
    return done.returncode, done.stdout.replace(host.root, "")


def dpkg_query(host, *words):
    names = host.packages.keys() & (words[2:] or host.packages)
    return "".join(f"installed {name} {host.packages[name]}\n" for name in names)


def apt_get(host, *words):
    names = [word for word in words if word[0] not in "-/"]
    if names[0] == "update" or "--download-only" in words:
        return ""
    new = {name: "1" for name in names[1:] if name not in host.packages}
    changes = dict(host.updates) if names[0] == "dist-upgrade" else new
    if "--simulate" in words:
        was = {name: f" [{host.packages[name]}]" for name in changes if name in host.packages}
        return "".join(f"Inst {n}{was.get(n, '')} ({to} fake)\n" for n, to in changes.items())
    systemd = host.systemd
    host.may_install.wait()
    if host.systemd is not systemd:
        return 100, "the power was cut"
    if broken := host.broken_packages.intersection(changes):
        return 100, f"dpkg: error processing package {min(broken)}"
    for name, version in changes.items():
        host.happened("upgrade" if host.updates.pop(name, None) else "install", name)
        host.install(name, version)
    return ""


def unpack(host, name):
    """Lay out what a package brings."""
    if name == "earlyoom":
        host.put("/usr/lib/systemd/system/earlyoom.service", _EARLYOOM)
        host.systemd.systemctl("enable", "--now", name)
    if name == "linux-nvidia":
        # Its version names the kernel. One that ends in `-bare` comes with no NVIDIA module.
        host.put(f"/boot/vmlinuz-{(kernel := host.packages[name])}", "")
        host.put("/run/reboot-required", "")
        if not kernel.endswith("-bare"):
            host.put(f"/lib/modules/{kernel}/nvidia.ko", "")
    host.put(f"/usr/{'sbin' if name == 'haproxy' else 'bin'}/{name}", "", 0o755)


def useradd(host, *words):
    user = f"{words[-1]}:x:999:999::/nonexistent:/usr/sbin/nologin\n"
    host.put("/etc/passwd", host.read("/etc/passwd") + user)


def userdel(host, name):
    host.put("/etc/passwd", re.sub(rf"(?m)^{name}:.*\n", "", host.read("/etc/passwd")))


def interfaces(host):
    """The first port of every host is on one switch, and has what netplan's files give it."""
    texts = "".join(path.read_text() for path in host.path("/etc/netplan").glob("*.yaml"))
    given = dict(re.findall(r"(?m)^    (en\w+):\n((?:      .*\n)*)", texts))
    for name in ("enP7s7", *_QSFP):
        text = f"{host.lan_address}/24" if name == "enP7s7" else given.get(name, "")
        own = re.findall(r"([\d.]+)/(\d+)", text)
        yield {
            "ifname": name,
            "flags": [] if "f1np1" in name else ["LOWER_UP"],
            "mtu": int(next(iter(re.findall(r"mtu: (\d+)", text)), 1500)),
            "addr_info": [
                {"family": "inet", "scope": "global", "local": address, "prefixlen": int(length)}
                for address, length in own
            ],
        }


def ip(host, *words):
    if "route" in words:
        return json.dumps([{"dst": "default", "dev": "enP7s7"}])
    return json.dumps(list(interfaces(host))) if "-json" in words else ""


def ss(host, *words):
    ports, lines = re.findall(r"sport = :(\d+)", " ".join(words)), []
    for one in list(host.processes.values()):
        if one.port and (not ports or one.port in ports):
            own, user = f"{one.bound}:{one.port}", f'users:(("{one.name}",pid={one.pid},fd=3))'
            if "state" not in words:
                lines += [f"LISTEN 0 4096 {own} 0.0.0.0:* {user}\n"]
            elif "established" in words:
                lines += [f"0 0 {own} 127.0.0.1:{id(c)} {user}\n" for c in list(one.clients)]
    return "".join(lines)


def nft(host, *words):
    if "list" in words:
        tables = "".join(f"table inet {name}\n" for name in host.tables)
        return json.dumps({"nftables": []}) if "--json" in words else tables
    if words[0] == "delete":
        host.tables.discard(words[-1])
    else:
        host.tables.update(re.findall(r"table inet (\S+) \{", words[0]))
    return ""


def journalctl(host, *words):
    """It selects by unit and by invocation alone."""
    text = " ".join(words)
    names = {*re.findall(r"(?:--unit[= ]|-u |INVOCATION_ID=|_SYSTEMD_UNIT=)(\S+)", text)}
    files = sorted(host.journal(None).parent.iterdir(), key=lambda path: path.stat().st_mtime_ns)
    found = (path for path in files if names.intersection(path.name.split(" ")))
    lines = [line for path in found for line in path.read_text().splitlines()]
    if "--show-cursor" in words:
        after = re.search(r"--after-cursor=(\d+)", text)
        lines = [*lines[int(after[1]) if after else 0 :], f"-- cursor: {len(lines)}"]
    if "--output=json" in words:
        lines = [
            json.dumps({"MESSAGE": line, "__REALTIME_TIMESTAMP": n, "__CURSOR": str(n)})
            for n, line in enumerate(lines)
        ]
    return "".join(f"{line}\n" for line in lines)


def nvidia_smi(host, query, *_):
    if not host.driver:
        return NOT_FOUND
    if host.driver != host.packages["nvidia-driver"]:
        return 18, "Failed to initialize NVML: Driver/library version mismatch"
    if query.startswith("--query-compute-apps"):
        engines = (one for one in list(host.processes.values()) if isinstance(one, LlamaServer))
        held = {one.pid: (one.name, 300) for one in engines}
        held = held if host.on_the_gpu is None else host.on_the_gpu
        return "".join(f"{pid}, {name}, {size}\n" for pid, (name, size) in held.items())
    return host.gpu_clock if "clocks" in query else f"NVIDIA GB10, 12.1, {host.driver}"


def fwupdmgr(host, *words):
    """Like the real one, it exits with 0 whether or not the firmware takes."""
    if not host.firmware:
        return 2, ""
    if "upgrade" in words and host.firmware != "stuck":
        host.firmware = None
    device = {"Name": "Embedded Controller", "Version": "2.4", "Releases": [{"Version": "2.5"}]}
    return json.dumps({"Devices": [device]}, indent=2)


def ping(host, *words):
    size = int(words[words.index("-s") + 1]) if "-s" in words else 56
    live = [one.address for one in host.lab.hosts.values() if one.is_on]
    return int(host.route(words[-1]) not in live or size > host.lab.largest_packet), ""


def grep(host, flags, text, pattern):
    """Only as `grep -lsF`."""
    found = host.path("/").glob(pattern.lstrip("/"))
    paths = (str(path).removeprefix(host.root) for path in found)
    return "\n".join(path for path in paths if text in host.read(path))


def _nothing(host, *words):
    return ""


COMMANDS = {
    "systemctl": lambda host, *words: host.systemd.systemctl(*words),
    "systemd-run": lambda host, *words: host.systemd.systemd_run(*words),
    "llama-server": lambda host, flag: LlamaServer.describe(flag),
    "uname": lambda host, flag: {"-r": host.kernel, "-s": "Linux"}.get(flag, "aarch64"),
    "id": lambda host, *words: "nvidia",
    "echo": lambda host, *words: f"{' '.join(words)}\n",
    "dpkg-query": dpkg_query,
    "apt-get": apt_get,
    "nvidia-smi": nvidia_smi,
    **{one.__name__: one for one in (useradd, userdel, journalctl, grep, fwupdmgr)},
    **{one.__name__: one for one in (ip, ss, nft, ping)},
    **dict.fromkeys(("true", "sync", "netplan", "nmcli", "networkctl", "ldd"), _nothing),
    **{
        name: partial(on_files, name)
        for name in ("tar", "chmod", "cp", "du", "ls", "stat", "test", "touch", "false", "openssl")
    },
}
