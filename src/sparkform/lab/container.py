"""One host as the supervisor sees it: a disk, a network and a systemd-nspawn that boots them."""

import os
import shutil
import subprocess
import threading
from pathlib import Path

from sparkform.lab.network import Network
from sparkform.lab.programs import run
from sparkform.lab.site import Site

_REBOOT = 133  # How systemd-nspawn exits when its guest asks to reboot.
_ENVIRONMENT = {
    "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1",
    "SYSTEMD_NSPAWN_API_VFS_WRITABLE": "network",
    "SYSTEMD_SECCOMP": "0",  # Docker and IPAddressAllow= need calls that the filter denies.
}


class Container:
    def __init__(self, site: Site, name: str, network: Network, image: Path, ccache: Path) -> None:
        self._name, self._network, self._image, self._ccache = name, network, image, ccache
        self._cgroup = site.cgroup / name
        self._folder = site.host_folder(name)
        self._disk = self._folder / "disk"
        self._root = self._folder / "root"
        self._lock = threading.RLock()
        self._nspawn: subprocess.Popen[bytes] | None = None

    def is_on(self) -> bool:
        with self._lock:
            return self._nspawn is not None

    def power_on(self) -> None:
        with self._lock:
            if self._nspawn is not None:
                return
            command = self._cgroup.command(
                *("systemd-nspawn", "--boot", "--quiet", "--register=no", "--keep-unit"),
                *(f"--directory={self._root}", f"--machine={self._name}", "--settings=no"),
                *("--resolv-conf=off", "--timezone=off", "--link-journal=no"),
                "--console=read-only",  # One that nobody reads fills up, and blocks systemd.
                "--capability=CAP_NET_ADMIN,CAP_IPC_LOCK",
                f"--network-namespace-path={self._network.plug(self._name)}",
                f"--bind={self._disk / 'docker'}:/var/lib/docker",  # No overlayfs on overlayfs.
                f"--bind={self._ccache}:/var/cache/ccache",
            )
            with (self._folder / "boot.log").open("w") as log:
                self._nspawn = subprocess.Popen(
                    command,
                    env={"PATH": os.environ["PATH"], **_ENVIRONMENT},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            threading.Thread(target=self._watch, args=[self._nspawn], daemon=True).start()

    def power_off(self) -> None:
        with self._lock:
            if self._nspawn is None:
                return
            self._network.unplug(self._name)  # First, so that dying sockets say no goodbye.
            self._nspawn.kill()
            self._nspawn.wait()
            self._nspawn = None
            self._cgroup.remove()

    def wipe(self) -> None:
        with self._lock:
            self.power_off()
            if self._disk.exists():
                run("umount", "--no-mtab", self._root)
                shutil.rmtree(self._disk)
            self._mount_new_disk()
            self.power_on()

    def _watch(self, nspawn: "subprocess.Popen[bytes]") -> None:
        status = nspawn.wait()
        with self._lock:
            if self._nspawn is nspawn:
                self.power_off()
                if status == _REBOOT:
                    self.power_on()

    def _mount_new_disk(self) -> None:
        for folder in (self._root, self._disk / "work", self._disk / "docker"):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copytree(self._folder / "identity", self._disk / "upper")
        layers = f"lowerdir={self._image},upperdir={self._disk}/upper,workdir={self._disk}/work"
        # Without `volatile`, every sync in the host, and the unmount, flushes the machine's disk.
        run("mount", "--no-mtab", "-t", "overlay", "-o", f"{layers},volatile", "lab", self._root)
