"""Plant every kind of secret, use every verb at its loudest, and look everywhere."""

import base64
import json
import os
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from support.containers import contained, log_in, server_layer, serving_registry
from support.gguf_models import TINY, write_shards
from support.hub import Proxy
from support.registry import PASSWORD, USER
from support.rig import BABBLE, PORT, service

LOUDEST = "-vvv", "--debug", "--debug-all", "--diff"
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


def readable_by_anyone(host, planted, folders):
    """The words come on standard input, or the search itself would show them."""
    search = f"{AS_NOBODY} grep -rslF -D skip -f - {folders}"
    return host.run(search, input="\n".join(planted), check=False).stdout.split()


@contextmanager
def repeatedly(look, pause):
    """Gives the set of all that `look` finds while the block runs."""
    found, ended = set(), threading.Event()

    def loop():
        while not ended.wait(pause):
            found.update(look())

    with ThreadPoolExecutor() as threads:
        looking = threads.submit(loop)
        try:
            yield found
        finally:
            ended.set()
        looking.result()


def command_lines(rig):
    """Of the controller's processes, its lab hosts' and their containers'."""
    sessions = {child.pid for child in rig.children}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_in_lab = f"{rig.lab.name}/" in (process / "cgroup").read_text()
            if is_in_lab or os.getsid(int(process.name)) in sessions:
                yield (process / "cmdline").read_text(errors="replace").replace("\0", " ")


def test_no_secret_shows_anywhere(rig, llama_cpp_build, tmp_path_factory):
    # The command lines that it reads must be the real ones.
    rig.forks = None
    rig.env |= (values := {n: secrets.token_hex(12) for n in ("KEY", "TOKEN", "PRIVATE", "GATE")})
    logins = f"{USER}:{PASSWORD}", f"me:{values['GATE']}"
    planted = [*values.values(), PASSWORD, *(base64.b64encode(x.encode()).decode() for x in logins)]
    (model,) = write_shards(rig.folder / "tiny-F16.gguf", TINY, 1)
    rig.hub.publish("lab/gated", {model.name: model}, token=values["TOKEN"])
    rig.defaults["hub"]["token"] = {"env": "TOKEN"}
    keys = {
        "model": "lab/gated:F16",
        "api_key": {"env": "KEY"},
        "env": {"PRIVATE": {"env": "PRIVATE"}},
        **BABBLE,
    }
    hosts = a, _ = rig.host("a"), rig.host("b")
    folder, content = tmp_path_factory.mktemp("registry"), server_layer(llama_cpp_build)

    def passing_files():
        folders = "/run /tmp /var/tmp /etc/sparkform /var/lib/sparkform"
        return [path for host in hosts for path in readable_by_anyone(host, planted, folders)]

    with (
        serving_registry(rig.lab.gateway, folder, content) as registry,
        Proxy(rig.lab.gateway, allow=[rig.hub.url, rig.hub.cdn_url]) as proxy,
        repeatedly(lambda: command_lines(rig), 0.05) as processes,
        repeatedly(passing_files, 0.5) as files,
    ):
        log_in(rig, registry)
        rig.env["PROXY"] = proxy.url.replace("//", f"//{logins[1]}@")
        key_file = "--api-key-file", "{api_key_file}"

        def declare(*more):
            boxed = contained(registry.image, port=PORT + 1, args=[*key_file, *more], **keys)
            rig.declare(
                b={"proxy": {"env": "PROXY"}, "services": {"chat": service(args=more, **keys)}},
                a={"services": {"boxed": boxed}},
            )

        declare()
        seen = rig.run("pyinfra", *LOUDEST, "-y", "inventory.py", "deploy.py")
        assert planted[-1] in proxy.requests[0].headers["Proxy-Authorization"]
        seen += a.run("docker inspect sparkform-boxed; docker info").stdout
        seen += rig.sparkform("verify", "-vvv") + rig.sparkform("render")
        seen += rig.run("pyinfra", "inventory.py", "debug-inventory")
        # A failure shows the engines' logs, and this one has a second key at hand.
        declare("--temp", "hot")
        planted.append(secrets.token_hex(12))
        rig.env["KEY"] = planted[-1]
        seen += rig.run("pyinfra", "--debug-operations", "inventory.py", "deploy.py")
        seen += rig.sparkform("plan", "-vvv", "--diff", "--json", status=3)
        seen += rig.apply("-vvv", "--diff", status=1)

    for sign in ("call WaitForJobs", "llama-server --model", "docker run", "-m pyinfra"):
        assert any(sign in line for line in processes)
    seen += "\n".join(processes)
    for host in hosts:
        seen += host.run("journalctl --all --output=export; systemctl show 'sparkform*'").stdout
        files.update(readable_by_anyone(host, planted, "/etc /opt /home /root /var"))
        # The search can find: each host does hold the key, where only root reads it.
        host.run("grep -rqFf - /etc/sparkform/secrets", input=values["KEY"])
    kept = [path for path in rig.folder.rglob("*") if path.is_file()]
    files.update(p for p in kept if any(word.encode() in p.read_bytes() for word in planted))
    assert not files
    assert not [line for line in seen.splitlines() if any(word in line for word in planted)]


def test_a_report_names_no_secret_host_user_or_address(rig):
    rig.env |= (values := {name: secrets.token_hex(8) for name in ("KEY", "PRIVATE", "PERSON")})
    chat = service(api_key={"env": "KEY"}, env={"PRIVATE": {"env": "PRIVATE"}})
    gateway = {"keys": {"keyholder": {"env": "PERSON"}}}
    rig.declare(a={"gateway": gateway, "services": {"chat": chat}})
    rig.apply()
    host = rig.host("a")
    planted = [*values.values(), "keyholder", "lodger", "spark-a", "attic", host.address, "fd00::7"]
    host.run("useradd lodger; hostname attic")
    # As the engine's own line, so from its control group.
    group = "/sys/fs/cgroup$(systemctl show -P ControlGroup sparkform-chat)/cgroup.procs"
    host.run(f"echo $$ >{group}; (cat; sleep 1) | systemd-cat", input=f"said {' '.join(planted)}\n")
    # Only the host knows these now.
    del rig.env["KEY"], rig.env["PRIVATE"]
    rig.sparkform("status", "--report", "report.json", "--with-text")
    text = (rig.folder / "report.json").read_text()
    assert not [word for word in (*planted, "/home/nvidia") if word in text]
    (found,) = json.loads(text)["hosts"].values()
    unit = found["units"]["sparkform-chat.service"]
    assert any(line.startswith("said <secret> <secret> <secret> <user-") for line in unit["log"])
    assert 2**20 < unit["resident"] < unit["claim"] and found["platform"]["kernel"]
    assert "cannot be written" in rig.sparkform("status", "--report", "no/such", status=2)
