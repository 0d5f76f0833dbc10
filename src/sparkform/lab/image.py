"""The root file system that every lab host starts from."""

import hashlib
import platform
import shlex
from pathlib import Path

from sparkform.lab.cache import Report, cached
from sparkform.lab.programs import CONTAINED, run

OWNER_PASSWORD = "lab-owner-password"

SUITE = "trixie"
DEFAULT_MIRROR = "http://deb.debian.org/debian"
INSTALLED = (
    *("systemd", "systemd-sysv", "dbus", "udev", "openssh-server", "sudo", "procps"),
    *("iproute2", "iputils-ping", "netplan.io", "network-manager", "nftables"),
    *("curl", "ca-certificates", "python3", "python3-venv", "ccache", "g++", "make"),
    *("docker.io", "docker-cli"),
)
INSTALLABLE = (
    *("cmake", "git", "earlyoom", "haproxy", "iperf3", "libibverbs-dev"),
    *("prometheus-node-exporter", "rsync", "tcsh", "tree"),
)
DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-exclude=/usr/share/locale/*",
    *(f"path-include=/usr/share/locale/de{p}" for p in ("", "/LC_MESSAGES", "/LC_MESSAGES/sudo*")),
    "path-exclude=/usr/share/man/*/*",
)
STOCK_REPOSITORY = Path(__file__).with_name("image_repository.sh")
CONFIGURE = Path(__file__).with_name("image_settings.sh")
COMPILE = Path(__file__).with_name("image_compile.cmake")
COMPILE_ON_HOST = "/usr/share/sparkform-lab/optimise.cmake"


def image(report: Report) -> Path:
    """Return the image's folder, building it if this recipe has not been built before."""
    scripts = [path.read_text() for path in (STOCK_REPOSITORY, CONFIGURE, COMPILE)]
    recipe = platform.machine(), SUITE, INSTALLED, INSTALLABLE, DPKG_OPTIONS, OWNER_PASSWORD
    digest = hashlib.sha256(repr((recipe, scripts)).encode()).hexdigest()[:12]
    return cached(f"image-{digest}", lambda root: _build(root, report))


def _build(root: Path, report: Report) -> None:
    report(f"Building the lab's Debian image from {mirror()} (once; a few minutes)")
    stock = f'sh {shlex.quote(str(STOCK_REPOSITORY))} "$1" {shlex.join(INSTALLABLE)}'
    configure = f'chroot "$1" sh -s {OWNER_PASSWORD} < {shlex.quote(str(CONFIGURE))}'
    run(
        *CONTAINED,
        *("mmdebstrap", "--mode=root", "--variant=apt", "--format=directory"),
        f"--include={','.join(INSTALLED)}",
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        f"--customize-hook={stock}",
        f"--customize-hook={configure}",
        SUITE,
        root,
        mirror(),
    )
    # Last, since mmdebstrap needs its own sources until it has cleaned up.
    (root / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/srv/apt ./\n")
    run("install", "-D", "--mode=644", COMPILE, f"{root}{COMPILE_ON_HOST}")


def mirror() -> str:
    """The machine's own Debian mirror, if it has one."""
    query = ("--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    return next(iter(run("apt-get", "indextargets", *query).split()), DEFAULT_MIRROR)
