"""A run's report to the verb that started it."""

from dataclasses import field

from sparkform.agent.protocol import Data
from sparkform.agent.system import Json


class HostReport(Data):
    """What is planned for a host or, once the run executes, what it set out to do."""

    changes: list[str] = field(default_factory=list)
    # What the changes follow from.
    notes: list[str] = field(default_factory=list)
    # Bytes from outside the fleet, the services that stop, and of those the ones for good.
    download: int = 0
    down: list[str] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    # Of those that stop for a while, the ones that another replica stands in for.
    covered: list[str] = field(default_factory=list)
    # The services that were started, and answered sensibly.
    answered: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # What `status` or `bench` found, as their --json prints it.
    findings: Json = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    # For `status --report`.
    details: Json = field(default_factory=dict)


class Report(Data):
    hosts: dict[str, HostReport] = field(default_factory=dict)
    # pyinfra exits with 0 when it is interrupted, so its status proves nothing.
    is_complete: bool = False
    # The owner said no at the prompt.
    is_declined: bool = False
    # By host, the lines that say where its services answer.
    endpoints: dict[str, list[str]] = field(default_factory=dict)
    # The lines that say where the fleet's gateway is.
    gateway: list[str] = field(default_factory=list)
    # A line for each host that still takes a revoked or replaced key.
    old_keys: list[str] = field(default_factory=list)
