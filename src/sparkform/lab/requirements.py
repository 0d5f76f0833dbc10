"""What a machine needs to run a lab."""

import os
import shutil
import sys
from pathlib import Path

from sparkform.lab.errors import LabError

# A program, or a file's path, and the apt package that has it.
_PACKAGE_OF = {
    "/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "ssh-keygen": "openssh-client",
    "systemd-nspawn": "systemd-container",
    "unshare": "util-linux",
}
REQUIRED_PACKAGES = tuple(_PACKAGE_OF.values())
# The caches with a margin, and a host with a build, a model and an image.
_BASE_GIB, _HOST_GIB = 4, 1


def require_root_on_linux() -> None:
    if sys.platform != "linux":
        raise LabError(
            f"The lab's hosts are Linux containers, and this machine runs {sys.platform}. "
            "Run the lab in a Debian or Ubuntu virtual machine."
        )
    if os.geteuid() != 0:
        raise LabError(
            "The lab needs root, to make mounts, cgroups and network interfaces. Run it with sudo."
        )


def require_packages() -> None:
    missing = {
        need: package
        for need, package in _PACKAGE_OF.items()
        if not (Path(need).exists() if need.startswith("/") else shutil.which(need))
    }
    if missing:
        raise LabError(
            f"The lab needs {', '.join(missing)}, which this machine lacks. "
            f"On Debian or Ubuntu: sudo apt-get install {' '.join(missing.values())}"
        )


def require_disk(hosts: int, *folders: Path) -> None:
    needed = _BASE_GIB + hosts * _HOST_GIB
    for folder in folders:
        if (free := shutil.disk_usage(folder).free / 2**30) < needed:
            raise LabError(
                f"A lab of {hosts} needs {needed:g} GiB of free disk, and {folder} has "
                f"{free:.1f}. Free some, so that the lab cannot fill this machine's disk."
            )
