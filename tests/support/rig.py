"""A fleet folder aimed at lab hosts, driven by the commands that an owner types."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import yaml

from support.forks import Fork
from support.terminal import Terminal
from support.warm import FORKS

ROOT = Path(__file__).parents[2]
REPO = "lab/chat-GGUF"
MODEL = f"{REPO}:Q8_0"
MODEL_FILE = "chat-Q8_0.gguf"
PORT = 30000
CHAT = "sparkform-chat.service"
# All that a tiny model says, which without this would count as noise.
BABBLE = {"expect": [{"ask": "Hi", "contains": "#"}]}
_OWN_PLUGINS = "hypothesispytest", "xdist", "xdist.looponfail", "anyio"


def service(**keys):
    """One thread each, since several servers share the machine's cores."""
    keys["args"] = ["--threads", "1", *keys.get("args", ())]
    return {"model": MODEL, "context": 512} | keys


def until(condition, seconds=60, pause=0.5):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(pause)
    return found


class Rig:
    def __init__(self, lab, hub, build, folder, forks=None):
        """`forks` is from `warm.controllers`. With none, each command starts as an owner's does."""
        self.lab, self.hub, self.folder, self.forks = lab, hub, folder, forks
        self.inventory = folder / "inventories/lab.yaml"
        self.inventory.parent.mkdir()
        for name in ("inventory.py", "deploy.py"):
            shutil.copy(ROOT / name, folder)
        self.defaults = {"llama_cpp": {"prebuilt": str(build)}, "hub": {"endpoint": hub.url}}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SPARKFORM", "HF_"))}
        self.env = inherited | {
            "HF_HOME": str(folder / "hf"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            # The checks would load these from the tests' own Python, and an owner has neither.
            "PYTEST_ADDOPTS": " ".join(f"-p no:{name}" for name in _OWN_PLUGINS),
        }
        self.children, self._wiped = [], set()

    def host(self, letter):
        """Bare at its first mention in a test."""
        host = self.lab.hosts[f"spark-{letter}"]
        if letter not in self._wiped:
            self._wiped.add(letter)
            host.wipe()
        return host

    def declare(self, links=None, **hosts):
        """Each keyword is a host's letter, with its keys."""
        entries = {
            (name := self.host(letter).name): self.lab.host_entry(name) | self.defaults | keys
            for letter, keys in hosts.items()
        }
        self.inventory.write_text(
            yaml.safe_dump({"hosts": entries, "links": links}, sort_keys=False)
        )

    def serve(self, **services):
        self.declare(a={"services": services})

    def start(self, *argv, log="output.log", typed="", replies=None, **env):
        """With `replies`, by the ends of prompts, it has a terminal at which they are typed."""
        terminal = None if replies is None else Terminal(replies)
        self.terminal = terminal
        reader, writer = os.pipe()
        with os.fdopen(writer, "w") as keys:
            keys.write(typed)
        with os.fdopen(reader), (self.folder / log).open("w") as output:
            child = self._spawn(argv, env, reader, output.fileno(), terminal and terminal.adopt)
        if terminal:
            terminal.attend(child)
        return child

    def _spawn(self, argv, env, stdin, output, at_first=None):
        env = self.env | env
        # In a fork, gevent would let a tunnel's thread swallow a Ctrl-C.
        is_plain = not at_first and "tunnel" not in argv
        if self.forks and is_plain and env.get("PYTHONPATH") == os.environ.get("PYTHONPATH"):
            files, env = {0: stdin, 1: output, 2: output}, env | {FORKS: self.forks}
            child = Fork(self.forks, files, env, argv=argv, cwd=self.folder)
        else:
            child = subprocess.Popen(
                [sys.executable, "-m", *argv],
                cwd=self.folder,
                env=env,
                stdin=stdin,
                stdout=output,
                stderr=output,
                preexec_fn=at_first,
                # Otherwise no terminal, so that a password prompt reads standard input.
                start_new_session=True,
            )
        self.children.append(child)
        return child

    def output(self, log="output.log"):
        return (self.folder / log).read_text()

    def run(self, *argv, status=0, typed="", **env):
        child = self.start(*argv, log="command.log", typed=typed, **env)
        child.wait(1500)
        output = self.output("command.log")
        print(f"$ {' '.join(argv)}\n{output}")
        assert child.returncode == status
        # An engine's own log is quoted after a bar.
        assert "Traceback" not in output.replace("| Traceback", "")
        return output

    def sparkform(self, *argv, **options):
        return self.run("sparkform", *argv, **options)

    def apply(self, *argv, **options):
        return self.sparkform("apply", "-y", *argv, **options)

    def report(self, *argv, **options):
        """By host, what a verb prints with --json."""
        output = self.sparkform(*argv, "--json", **options)
        return json.loads(output[output.index('{\n  "hosts"') :])["hosts"]

    def in_a_terminal(self, *argv, typed=""):
        """Run a command in 80 columns, and give its status and the lines that it leaves there."""
        ours, its = pty.openpty()
        termios.tcsetwinsize(its, (24, 80))
        child = self._spawn(argv, {}, its, its)
        os.close(its)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                if (shown := shown + chunk).endswith(b"[y/N] "):
                    os.write(ours, typed.encode())
        os.close(ours)
        plain = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", shown.decode())
        lines = [line.rpartition("\r")[2].rstrip() for line in plain.split("\r\n")]
        print(f"$ {' '.join(argv)}", *lines, sep="\n")
        return child.wait(60), lines

    def failing_checks(self, *argv, **env):
        output = self.sparkform("verify", "--json", *argv, status=1, **env)
        checks = json.loads(output[output.index('{\n  "checks"') :])["checks"]
        return {check["name"].partition("[")[0] for check in checks if not check["passed"]}

    def copy_in(self, host, folder, target, *options):
        unpack = f"sudo tar -x --no-same-owner -C {target}"
        with subprocess.Popen(
            ["tar", "-c", *options, "-C", folder, "."], stdout=subprocess.PIPE
        ) as tar:
            ssh = ["ssh", "-F", self.lab.ssh_config, host.address, unpack]
            subprocess.run(ssh, stdin=tar.stdout, check=True)

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        self.lab.uncable()
        for letter in self._wiped:
            self.host(letter).power_off()


def show(host, name, unit=CHAT):
    return host.run(f"systemctl show --value -p {name} {unit}").stdout.strip()


def pid(host, unit=CHAT):
    return int(show(host, "MainPID", unit))


def send(host, signal, unit=CHAT):
    """A stopped unit's process is given as 0, which to `kill` means the tests themselves."""
    process = pid(host, unit)
    assert process, f"{unit} has no process"
    host.run(f"kill -{signal} {process}")
    return process


def argv_of(host, unit=CHAT):
    return host.run(f"cat /proc/{pid(host, unit)}/cmdline").stdout.split("\0")[:-1]


def post(host, path, body, port=PORT, key=None, seconds=60):
    """The status and the reply; status 0 if there was none."""
    header = f"-H 'Authorization: Bearer {key}'" if key else ""
    curl = f"curl -s -m {seconds} {header} -w '\\n%{{http_code}}' --json @- 127.0.0.1:{port}{path}"
    done = host.run(curl, input=json.dumps(body), check=False, timeout=seconds + 30)
    text, _, status = done.stdout.rpartition("\n")
    return int(status), json.loads(text) if status == "200" else text


def answers(host, **options):
    """A chat template would make this prompt several times as long."""
    body = {"prompt": "The capital of France is", "max_tokens": 1, "temperature": 0}
    status, reply = post(host, "/v1/completions", body, **options)
    return status == 200 and "Paris" in reply["choices"][0]["text"]


def completes(host, **options):
    """For a model whose answers mean nothing."""
    return post(host, "/completion", {"prompt": "a", "n_predict": 1}, **options)[0] == 200


def is_untouched(host):
    traces = "/opt/sparkform /var/lib/sparkform /run/sparkform /etc/netplan/60-sparkform.yaml"
    return not host.run(f"ls -d {traces} /usr/bin/earlyoom", check=False).stdout


def report_memory(host, **kilobytes):
    """Change what /proc/meminfo says, for the whole host."""
    path = "/run/meminfo"
    lines = Path("/proc/meminfo").read_text().splitlines()
    rows = {line.partition(":")[0]: line for line in lines}
    rows |= {key: f"{key}: {value} kB" for key, value in kilobytes.items()}
    text = "".join(f"{line}\n" for line in rows.values())
    # Padded and written in place, so that a reader that keeps it open never finds it short.
    host.run(f"dd of={path} bs=4096 conv=notrunc status=none", input=text.ljust(4095) + "\n")
    host.run(f"mountpoint -q /proc/meminfo || mount --bind {path} /proc/meminfo")
