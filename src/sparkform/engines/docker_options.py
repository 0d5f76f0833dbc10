"""Options of `docker run` that engines and apps share."""

from sparkform.agent.paths import CONTAINER_LABEL


def unit_options(unit: str, cgroup: str, oom_score: int = 1000) -> list[str]:
    """Give the options of `docker run` that tie a container to its unit."""
    options = ["--pull", "never", "--name", unit.removesuffix(".service")]
    options += ["--label", f"{CONTAINER_LABEL}={unit}", "--cgroup-parent", cgroup]
    # The client relays the output to the journal, and systemd's probe replaces a health check.
    options += ["--init", "--log-driver", "none", "--no-healthcheck"]
    return [*options, "--oom-score-adj", str(oom_score)]


def mount(source: object, target: str, *flags: str) -> list[str]:
    """Docker reads it as a line of CSV."""
    fields = "type=bind", f"source={source}", f"target={target}", *flags
    return ["--mount", ",".join(f'"{field}"' if "," in field else field for field in fields)]
