"""The lab tests' rig, with fake hosts in the lab's place."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

from support import warm
from support.fake.controller import DOORS
from support.fake.host import FakeHost
from support.forks import forking
from support.gguf_models import TINY, write_shards
from support.hub import Hub
from support.rig import MODEL_FILE, REPO, Rig

_HUB_PORT = 28080


@contextmanager
def workshop():
    """What all fake rigs share. Its folder's name is short, for the sockets in it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        agents = forking("support.fake.sandbox", folder / "agents", "-S")
        controllers = warm.controllers(folder, "support.fake.controller")
        (build := folder / "build").mkdir()
        for name in ("llama-server", "llama-bench", "ggml-rpc-server"):
            (build / name).touch(0o755)
        yield SimpleNamespace(
            agents=stack.enter_context(agents),
            controllers=stack.enter_context(controllers),
            folder=folder,
            build=build,
            model=write_shards(folder / "tiny.gguf", TINY, 1)[0],
        )


class FakeLab:
    def __init__(self, folder, agents):
        self.folder, self.agents, self.ssh_config = folder, agents, folder / "ssh_config"
        # A part of loopback that is this process's own. The Hub is at `gateway`.
        self.network = f"127.{1 + os.getpid() // 256 % 254}.{os.getpid() % 256}"
        self.gateway, self.nowhere = f"{self.network}.254", f"{self.network}.253"
        names = enumerate((f"spark-{letter}" for letter in "abcd"), 1)
        self.hosts = {name: FakeHost(self, name, number) for number, name in names}
        # Each is a host's name, what happened there, and to which unit or package.
        self.events = []
        # The tracebacks of the stand-ins' own faults.
        self.faults = []
        # What the switch between the hosts lets through.
        self.largest_packet = 9000
        # So a real `ssh` gets nowhere.
        self.ssh_config.write_text("ProxyCommand false\n")

    def host_entry(self, name):
        ssh = {"config": str(self.ssh_config)}
        return {"address": self.hosts[name].address, "ssh": ssh, "accelerator": "cpu"}

    def uncable(self):
        pass


class FakeRig(Rig):
    def __init__(self, shared, folder):
        self._stack = ExitStack()
        # The same in each test, so that one can start from what another converged.
        (own := shared.folder / "lab").mkdir()
        self._stack.callback(shutil.rmtree, own, ignore_errors=True)
        lab, self._kept = FakeLab(own, shared.agents), shared.folder / "kept"
        hub = self._stack.enter_context(Hub(lab.gateway, _HUB_PORT))
        hub.publish(REPO, {MODEL_FILE: shared.model})
        super().__init__(lab, hub, shared.build, folder, shared.controllers)
        self.env = {k: v for k, v in self.env.items() if "proxy" not in k.lower()} | {
            DOORS: str(own)
        }

    def converge(self, **env):
        """Give what a first `apply` and a reboot leave. Only the first test to ask pays for it."""
        hosts = [self.host(letter) for letter in sorted(self._wiped)]
        self.env |= env
        given = [path.read_text() for path in (self.inventory, self.folder / "deploy.py")]
        terms = repr((given, env, [host.packages for host in hosts]))
        kept = self._kept / sha256(terms.encode()).hexdigest()
        places = {kept / host.name: host.root for host in hosts} | {kept / "fleet": self.folder}
        if not (is_kept := kept.exists()):
            self.apply()
        for host in hosts:
            host.power_off()
        for copy, place in places.items():
            way = (copy, place) if is_kept else (place, copy)
            shutil.copytree(*way, symlinks=True, dirs_exist_ok=True)
        for host in hosts:
            packages = kept / f"{host.name}.json"
            if not is_kept:
                packages.write_text(json.dumps(host.packages))
            host.packages = json.loads(packages.read_text())
        for host in hosts:
            host.power_on()
        for host in hosts:
            host.systemd.settle()
        self.events()
        self.hub.reset_counts()

    def events(self, *kinds):
        """Give those since the last call, as `a stop chat`. Only sparkform's jobs are left out.

        A unit's program does `start` and `stop`, and the unit is `up` once it has answered. A host
        goes `off` and `on`, and apt does `install` and `upgrade`.
        """
        found, self.lab.events = self.lab.events, []
        return [
            f"{host[-1]} {what} {subject[10:-8] if '.service' in subject else subject}".strip()
            for host, what, subject in found
            if what in kinds and not subject.startswith(("sparkform.job.", "earlyoom."))
        ]

    def close(self):
        with self._stack:
            for host in self.lab.hosts.values():
                host.may_install.set()
            super().close()
        assert not self.lab.faults, self.lab.faults[0]
