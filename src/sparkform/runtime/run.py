"""What the hosts of one pyinfra run share."""

import secrets
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any, TypeVar, cast

import gevent
from gevent.event import AsyncResult
from paramiko import Transport
from pyinfra.api import Host, State
from pyinfra.api.exceptions import DeployError

from sparkform.agent.deploy_lock import Requester
from sparkform.fleet.node import Node
from sparkform.lock.pins import Lock
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.pyinfra_internals import current_host
from sparkform.runtime.report_format import HostReport
from sparkform.spec.problems import BadInput, Invalid

T = TypeVar("T")
DATA_KEY = "sparkform"
# By role and host, each call, as the owner's lines that led to it.
Calls = dict[str, dict[str, list[tuple[str, ...]]]]


class Refusal(Exception):
    """Fails one host, with a message for its owner. Any other exception would end the whole run."""


REFUSALS = Refusal, BadInput, Invalid, OSError


class NotInFleet(DeployError, TypeError):
    """A role was called for a host that the fleet's files do not describe."""


@dataclass
class Phase:
    """Planning and executing each have their own, since both run every operation."""

    reports: dict[str, HostReport] = field(default_factory=lambda: defaultdict(HostReport))
    # By host and operation.
    changes: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    # What each operation returned, by host.
    results: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    computed: dict[Hashable, AsyncResult] = field(default_factory=dict)
    # The lock, once it has the link addresses that were found on hosts.
    adopted_lock: Lock | None = None


@dataclass
class Run:
    state: State
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    # Lets this run's hosts, and no one else, copy from each other.
    key: str = field(default_factory=lambda: secrets.token_hex(32))
    # Set until the lock file has been written, which only a converge that executes does.
    lock_is_due: bool = False
    requester: Requester = field(default_factory=Requester)
    # The apps that their owner has said to start on whatever their folders hold.
    accepted_data: list[str] = field(default_factory=list)
    # The hosts that have left the inventory, and that their owner has said are gone.
    forgotten: list[str] = field(default_factory=list)
    # The warnings that have been shown once for all hosts.
    warnings: set[str] = field(default_factory=set)
    # A line for each host that still takes a revoked or replaced key.
    old_keys: list[str] = field(default_factory=list)
    # By host, the name or address that its SSH alias stands for.
    hostnames: dict[str, str] = field(default_factory=dict)
    # By host, the address of the interface that its gateway listens on.
    gateway_addresses: dict[str, str] = field(default_factory=dict)
    # By host, the one that sudo has taken.
    sudo_passwords: dict[str, str] = field(default_factory=dict, repr=False)
    # The hosts that SSH reaches with no jump host or proxy between.
    direct: set[str] = field(default_factory=set)
    # By host and name, the services on the LAN that the controller could not connect to.
    unreached: set[tuple[str, str]] = field(default_factory=set)
    # The hosts whose services it has converged.
    serving: list[Node] = field(default_factory=list)
    # By host and name, what a converge left paused or asleep, with that word.
    resting: dict[tuple[str, str], str] = field(default_factory=dict)
    # The deploys that it was started with, the one being read, and the hosts that have read all.
    deploys: list[str] = field(default_factory=list)
    deploy: str = ""
    prepared: set[Host] = field(default_factory=set)
    calls: Calls = field(default_factory=dict)
    # A flag of pyinfra's under which no role may run.
    unordered_flag: str = ""
    # For the report: why each host failed, and why a deploy did.
    failures: dict[str, list[str]] = field(default_factory=dict)
    crash: str | None = None
    # As against those of the owner's deploy.
    own_operations: set[str] = field(default_factory=set)
    _phases: tuple[Phase, Phase] = field(default_factory=lambda: (Phase(), Phase()))

    @property
    def phase(self) -> Phase:
        return self._phases[self.state.is_executing]

    def report(self, host: str) -> HostReport:
        return self.phase.reports[host]

    def hostname(self, node: Node) -> str:
        return self.hostnames.get(node.name, node.spec.address)

    def is_prepared(self) -> bool:
        return self.state.active_hosts <= self.prepared and not self.crash

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Give one result to all the hosts in the present operation, whichever asks first."""
        key, computed = (internals.present_operation(current_host()), key), self.phase.computed
        if key not in computed:
            result = computed[key] = AsyncResult()
            try:
                result.set(compute())
            except Exception as error:
                result.set_exception(error)
        return cast(T, computed[key].get())

    def hosts(self) -> dict[str, Host]:
        """Give the fleet's hosts that are within --limit, have not failed, and take this step."""
        state, step = self.state, internals.present_operation(current_host())

        def find() -> dict[str, Host]:
            return {
                node.name: host
                for host in state.inventory
                if (node := node_of(host)) and host in state.active_hosts
                if not state.is_executing or step is None or internals.takes_part(host, step)
            }

        return self.once("hosts", find)

    def has_changed_nothing(self) -> bool:
        """The owner's operations count too, and so does the callback that a role is run from."""

        def find() -> bool:
            everything = (o for host in self.state.inventory for o in internals.operations_of(host))
            return not any(operation.meta.executed for operation in everything)

        if not self.state.is_executing:
            return True
        return not internals.is_nested(current_host()) and self.once("unchanged", find)

    def stop_on_interrupt(self) -> None:
        """pyinfra would first wait for the operation under way, which may be an hour's download."""
        earlier = signal.getsignal(signal.SIGINT)

        def stop(number: int, frame: FrameType | None) -> None:
            if isinstance(threading.current_thread(), Transport):
                # A host beside the fleet has one. It would swallow the exit.
                gevent.spawn(stop, number, frame)
            elif callable(earlier):
                internals.abandon_operations(self.state)
                earlier(number, frame)

        signal.signal(signal.SIGINT, stop)


def current_run() -> Run:
    return _run_of(internals.current_state())


@cache
def _run_of(state: State) -> Run:
    return Run(state)


def node_of(host: Host) -> Node | None:
    return node if isinstance(node := host.data.get(DATA_KEY), Node) else None


def is_beside_the_fleet(host: Host) -> bool:
    """Whether it is a further host of an inventory that holds a fleet."""
    return not node_of(host) and any(map(node_of, host.inventory))


def current_node() -> Node:
    """The host that the deploy is being run for, as its fleet declares it."""
    if node := node_of(current_host()):
        return node
    raise NotInFleet(
        f"{current_host().name} is not a host of a sparkform fleet\n  fix: list it in "
        "inventories/NAME.yaml, and have inventory.py say "
        "`globals().update(load_inventory(__file__))`; `sparkform init` writes both"
    )
