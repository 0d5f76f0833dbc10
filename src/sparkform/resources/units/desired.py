"""Word a unit. It names every input by content, so a new input is a new unit."""

from sparkform.agent.paths import COMMAND
from sparkform.agent.unit_text import Parts, command, quoted, unit_file
from sparkform.resources.units.host.starts import LONGEST_DELAY


def unit_text(unit: str, label: str, claim: int, rank: str, parts: Parts) -> str:
    gate = [*COMMAND, "gate", unit, "--claim", claim, "--rank", rank, *parts.gate]
    gate += ["--drop-cache"] if parts.measures_free_memory else []
    mounts = " ".join(map(quoted, dict.fromkeys([*parts.mounts, *parts.folders])))
    heading = [
        ("Description", f"sparkform: {label}"),
        # With the defaults, the whole boot would wait for a model to load or a peer to appear.
        ("DefaultDependencies", "no"),
        ("After", "basic.target network.target nvidia-persistenced.service"),
        *((key, name) for name in parts.needs for key in ("Wants", "After")),
        ("Conflicts", "shutdown.target"),
        ("Before", "shutdown.target"),
        ("RequiresMountsFor", mounts),
        # It never gives up, and refuses no restart by hand. The gate spaces out failed loads.
        ("StartLimitIntervalSec", 0),
    ]
    before = *parts.before_gate, gate, *parts.after_gate
    service = [
        ("Type", "exec"),
        *(("ExecStartPre", f"+{command(words)}") for words in before),
        ("ExecStart", command(parts.argv)),
        ("ExecStartPost", f"+{command(parts.probe)}"),
        *(("ExecStopPost", f"+{command(words)}") for words in parts.after_stop),
        # The gate and the probe keep their own time.
        ("TimeoutStartSec", "infinity"),
        ("TimeoutStopSec", parts.stop_seconds),
        # A worker that cannot bind exits with 0, and so does a server that earlyoom ends.
        ("Restart", "always"),
        ("RestartSec", 3),
        ("RestartSteps", 4),
        ("RestartMaxDelaySec", LONGEST_DELAY),
        # CUDA memory is not in a process's resident size, so an engine would look small.
        ("OOMScoreAdjust", 1000),
        *parts.settings,
    ]
    boot = [("WantedBy", "multi-user.target")]
    return unit_file({"Unit": heading, "Service": service, "Install": boot})
