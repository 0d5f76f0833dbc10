"""What a resource's `plan` gives: the requests that bring a host to its desired state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sparkform.agent.jobs import Job
from sparkform.agent.protocol import Request
from sparkform.spec import Problem


@dataclass(frozen=True)
class Step:
    request: Request[Any] | Job[Any]
    # What it does, for the owner to read.
    lines: Sequence[str] = ()
    # The services that it stops for a while, and for good.
    down: Sequence[str] = ()
    gone: Sequence[str] = ()


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    # Other runs' jobs, which must end first.
    wait_for: list[str] = field(default_factory=list)
    # What the steps follow from.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The secrets that the controller lacks, so that the host's stay.
    unset: list[str] = field(default_factory=list)
    # Any of these refuses the host.
    problems: list[Problem] = field(default_factory=list)
