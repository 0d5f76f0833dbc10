"""Host-wide files: the timer that watches every unit, and settings of earlyoom and others."""

from sparkform.agent.paths import COMMAND, FIRST_TO_END, MEMORY_FLOOR, UNITS
from sparkform.agent.unit_text import HEADING, command, unit_file
from sparkform.fleet.node import Node
from sparkform.resources.guards.facts import NEEDRESTART_FOLDER
from sparkform.spec.scalars import GIB, MIB

EARLYOOM = "earlyoom.service"
WATCH = "sparkform.watch.timer"
EARLYOOM_SETTINGS = str(UNITS / f"{EARLYOOM}.d/sparkform.conf")
# Docker keeps a container outside its unit, in a slice under this one.
CONTAINERS_SLICE = str(UNITS / "sparkform.slice")
NEEDRESTART_SETTINGS = str(NEEDRESTART_FOLDER / "sparkform.conf")
# Each file, and the unit that must be restarted when it changes, if any.
GUARD_UNITS = {
    EARLYOOM_SETTINGS: EARLYOOM,
    str(UNITS / WATCH): WATCH,
    str(UNITS / "sparkform.watch.service"): WATCH,
    CONTAINERS_SLICE: None,
    NEEDRESTART_SETTINGS: None,
    str(MEMORY_FLOOR): None,
}
_SPARED = "^(sshd.*|systemd.*|dbus-.*|NetworkManager|dockerd|containerd.*|tailscaled)$"


def guard_files(
    node: Node, has_earlyoom: bool = True, has_units: bool = False, has_needrestart: bool = False
) -> dict[str, str]:
    is_guarded = has_earlyoom and not all(one.is_essential for one in node.supplied)
    files = {EARLYOOM_SETTINGS: _earlyoom(node)} if is_guarded else {}
    if node.supplied or has_units:
        # A group's members wait for each other, and its workers' caches need sealing.
        seconds = 5 if any(member.service.workers for member in node.members) else 15
        timer = [("OnActiveSec", seconds), ("OnUnitInactiveSec", seconds), ("AccuracySec", 1)]
        service = [("Type", "oneshot"), ("ExecStart", command([*COMMAND, "watch"]))]
        files[str(UNITS / WATCH)] = unit_file(
            {"Timer": timer, "Install": [("WantedBy", "timers.target")]}
        )
        files[str(UNITS / "sparkform.watch.service")] = unit_file(
            {
                "Unit": [("Description", "sparkform: watch units")],
                "Service": [*service, ("TimeoutStartSec", 120), ("LogLevelMax", "notice")],
            }
        )
        # Where earlyoom would kill, so one that works as it should always comes first.
        files[str(MEMORY_FLOOR)] = f"{HEADING}\n{_floor(node) // 2}\n"
        if has_needrestart:
            # After anyone's upgrade it would reload each model, perhaps on a driver that has gone.
            files[NEEDRESTART_SETTINGS] = (
                f"{HEADING}\n$nrconf{{override_rc}}{{qr(^sparkform)}} = 0;\n"
            )
    if any(member.in_container for member in node.members):
        files[CONTAINERS_SLICE] = unit_file({"Slice": [("MemorySwapMax", 0)]})
    return files


def _floor(node: Node) -> int:
    """Inside the reserve, and below what the system itself takes of it."""
    return max(min(node.spec.memory.reserve // 4, 2 * GIB), 128 * MIB)


def _earlyoom(node: Node) -> str:
    floor = _floor(node) // 1024
    # earlyoom waits until swap is low too. CUDA memory cannot swap, so any swap counts as low.
    argv = ["/usr/bin/earlyoom", "-M", f"{floor},{floor // 2}", "-s", "100,100", "-r", "0"]
    argv += ["--prefer", f"^{FIRST_TO_END}$"] if any(one.borrows for one in node.supplied) else []
    return unit_file(
        {"Service": [("ExecStart", ""), ("ExecStart", command([*argv, "--avoid", _SPARED]))]}
    )
