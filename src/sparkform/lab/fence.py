"""One limit on the memory and processes of all labs together, so that none can sink the machine."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sparkform.lab.cache import locked
from sparkform.lab.errors import LabError

MOUNT = Path("/sys/fs/cgroup")
GROUP = "sparkform-labs"
MEMORY_SHARE = 0.75
PROCESSES = 8192


def hierarchies() -> list[Path]:
    """Give the folders in which the labs' group is made, cgroup v2 first."""
    if (MOUNT / "cgroup.controllers").exists():
        return [MOUNT]
    if (MOUNT / "unified/cgroup.controllers").exists():
        return [MOUNT / "unified", MOUNT / "systemd", _callers("memory"), _callers("pids")]
    raise LabError(
        f"The lab needs cgroup v2, which is mounted at neither {MOUNT} nor {MOUNT}/unified. "
        "Boot with systemd.unified_cgroup_hierarchy=1."
    )


def make(groups: Iterable[Path]) -> None:
    """Make groups inside the fence, and first the fence itself."""
    with locked(MOUNT):
        fences = [hierarchy / GROUP for hierarchy in hierarchies()]
        for fence in fences:
            fence.mkdir(exist_ok=True)
        _limit(fences, ("memory.max", "memory.limit_in_bytes"), int(_memory() * MEMORY_SHARE))
        _limit(fences, ("pids.max",), PROCESSES)
        for group in groups:
            group.mkdir(parents=True, exist_ok=True)


def remove_if_unused() -> None:
    with locked(MOUNT):
        for hierarchy in hierarchies():
            with suppress(OSError):
                (hierarchy / GROUP).rmdir()


def _limit(fences: list[Path], names: tuple[str, ...], value: int) -> None:
    files = [file for fence in fences for name in names if (file := fence / name).exists()]
    if not files:
        raise LabError(
            f"The lab will not run unfenced, and this machine's cgroups have no {names[0]}. "
            "Turn on the memory and pids controllers, or run the lab in a virtual machine."
        )
    files[0].write_text(str(value))


def _memory() -> int:
    """Give what the caller may use. Under cgroup v2 a lab leaves its caller's group and limit."""
    own = _callers("")
    files = (group / "memory.max" for group in (own, *own.parents))
    limits = [text for file in files if file.exists() and (text := file.read_text()) != "max\n"]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, limits)])


def _callers(controller: str) -> Path:
    """Give the group of whoever started the lab, in a v1 controller, or with "" in cgroup v2."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, name, path in rows if name == controller), "/")
    return MOUNT / controller / own.partition(f"/{GROUP}")[0].lstrip("/")
