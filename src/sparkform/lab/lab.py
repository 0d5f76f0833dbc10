"""A lab: its hosts, their cables, and the fleet folder that names them."""

import os
import socket
import string
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import yaml

from sparkform.lab.cache import Report, cache_folder
from sparkform.lab.control import LabGone, ask
from sparkform.lab.errors import LabError
from sparkform.lab.host import LabHost
from sparkform.lab.identity import write_identities, write_ssh_config
from sparkform.lab.image import image
from sparkform.lab.network import Port
from sparkform.lab.programs import last_lines
from sparkform.lab.requirements import require_disk, require_packages, require_root_on_linux
from sparkform.lab.site import Site

_HOST_NAMES = [f"spark-{letter}" for letter in string.ascii_lowercase]


class Lab:
    """A lab that is up. Get one from `Lab.up` or `Lab.find`."""

    def __init__(self, site: Site) -> None:
        addresses = ask(site, "addresses")
        self._site = site
        self.name = site.name
        self.gateway: str = addresses["gateway"]
        self.hosts = {name: LabHost(site, name, ip) for name, ip in addresses["hosts"].items()}
        self.folder = site.folder / "fleet"
        self.inventory = self.folder / "inventories" / "lab.yaml"
        self.ssh_config = site.folder / "ssh_config"

    @classmethod
    def up(
        cls, name: str = "default", hosts: int = 2, *, detach: bool = False, report: Report = print
    ) -> Self:
        """Boot a lab. Unless detached, it goes down when this process ends, however it ends."""
        site = Site(name)
        if not 1 <= hosts <= len(_HOST_NAMES):
            raise LabError(f"A lab has 1 to {len(_HOST_NAMES)} hosts, and {hosts} were asked for.")
        require_root_on_linux()
        require_packages()
        require_disk(hosts, site.folder.parent, cache_folder())
        root = image(report)
        names = _HOST_NAMES[:hosts]
        with ExitStack() as on_failure, tempfile.TemporaryFile("w+") as log:
            claim = site.claim()
            on_failure.callback(site.down)
            try:
                write_identities(site, names)
                _start_keeper(site, root, claim, log.fileno(), detach)
            finally:
                os.close(claim)
            try:
                lab = cls(site)
            except LabGone:
                log.seek(0)
                raise LabError(
                    "The lab did not start. It needs a machine or virtual machine that lets root "
                    f"make namespaces and cgroups. Its supervisor said: {last_lines(log.read())}"
                ) from None
            report(f"Booting {', '.join(names)}")
            lab._write_files()
            with ThreadPoolExecutor(hosts) as pool:
                list(pool.map(LabHost.wipe, lab.hosts.values()))
            on_failure.pop_all()
        return lab

    @classmethod
    def find(cls, name: str = "default") -> Self | None:
        """The lab of this name, if it is up."""
        site = Site(name)
        require_root_on_linux()
        try:
            return cls(site)
        except LabGone:
            return None

    def down(self) -> None:
        self._site.down()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def host_entry(self, name: str) -> dict[str, Any]:
        """What an inventory says of this host."""
        return {
            "address": self.hosts[name].address,
            "ssh": {"config": str(self.ssh_config)},
            "accelerator": "cpu",
            "memory": {"reserve": "1 GiB"},
        }

    def cable(self, *ports: Port) -> None:
        """Join QSFP ports, each a (host, 0 or 1): two make a cable, and more make a switch."""
        for host, port in ports:
            if host not in self.hosts or port not in (0, 1):
                raise LabError(
                    f"There is no port {port!r} on {host!r}. "
                    f"The lab has ports 0 and 1 on {', '.join(self.hosts)}."
                )
        if len(ports) < 2 or len(set(ports)) < len(ports):
            raise LabError(f"A cable joins two or more different ports, and was given {ports}.")
        ask(self._site, "cable", *ports)

    def uncable(self) -> None:
        """Remove every cable and switch."""
        ask(self._site, "uncable")

    def _write_files(self) -> None:
        addresses = {name: host.address for name, host in self.hosts.items()}
        write_ssh_config(self._site, self.ssh_config, addresses)
        entries = {name: self.host_entry(name) for name in self.hosts}
        self.inventory.parent.mkdir(parents=True)
        self.inventory.write_text(yaml.safe_dump({"hosts": entries}, sort_keys=False))


def down(name: str = "default") -> None:
    """Take a lab down, or clear what a crashed one left. With neither, do nothing."""
    site = Site(name)
    require_root_on_linux()
    site.down()


def _start_keeper(site: Site, root: Path, claim: int, log: int, detach: bool) -> None:
    ccache = cache_folder() / "ccache"
    ccache.mkdir(exist_ok=True)
    ccache.chmod(0o777)
    with ExitStack() as stack:
        # Bound here, so that the first request simply waits for the supervisor to start.
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(site.socket))
        listener.listen()
        owner = [] if detach else [os.pidfd_open(os.getpid())]
        for descriptor in owner:
            stack.callback(os.close, descriptor)
        arguments = map(str, [site.name, listener.fileno(), root, ccache, *owner])
        subprocess.run(
            # A session of its own, so that a signal to the owner's process group spares it.
            ["setsid", "--fork", sys.executable, "-m", "sparkform.lab.keeper", *arguments],
            pass_fds=[claim, listener.fileno(), *owner],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            check=True,
        )
