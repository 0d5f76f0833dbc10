"""Host-wide files: earlyoom's settings, and the timer that watches every unit."""

from sparkform.agent.paths import COMMAND, UNITS
from sparkform.agent.unit_text import command, unit_file
from sparkform.fleet.node import Node
from sparkform.spec.scalars import GIB, MIB

EARLYOOM = "earlyoom.service"
WATCH = "sparkform.watch.timer"
EARLYOOM_SETTINGS = str(UNITS / f"{EARLYOOM}.d/sparkform.conf")
# Each file, and the unit that must be restarted when it changes.
GUARD_UNITS = {
    EARLYOOM_SETTINGS: EARLYOOM,
    str(UNITS / WATCH): WATCH,
    str(UNITS / "sparkform.watch.service"): WATCH,
}
_SPARED = "^(sshd.*|systemd.*|dbus-.*|NetworkManager|dockerd|containerd.*|tailscaled)$"


def guard_files(node: Node, has_earlyoom: bool = True, has_units: bool = False) -> dict[str, str]:
    files = {EARLYOOM_SETTINGS: _earlyoom(node)} if has_earlyoom and node.members else {}
    if node.members or has_units:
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
    return files


def _earlyoom(node: Node) -> str:
    # Inside the reserve, and below what the system itself takes of it.
    floor = max(min(node.spec.memory.reserve // 4, 2 * GIB), 128 * MIB) // 1024
    # earlyoom waits until swap is low too. CUDA memory cannot swap, so any swap counts as low.
    argv = ["/usr/bin/earlyoom", "-M", f"{floor},{floor // 2}", "-s", "100,100", "-r", "0"]
    return unit_file(
        {"Service": [("ExecStart", ""), ("ExecStart", command([*argv, "--avoid", _SPARED]))]}
    )
