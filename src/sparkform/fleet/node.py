"""One host of a pinned fleet, and the processes that it runs."""

from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Interface

from sparkform.engines import ENGINES
from sparkform.engines.base import Engine
from sparkform.engines.claim import Claim
from sparkform.fleet.apportion import apportion
from sparkform.fleet.drafts import with_its_drafter
from sparkform.fleet.workload import KINDS, Workload, kind_named, service_unit
from sparkform.lock.pins import Lock
from sparkform.spec import Fleet, Host, LlamaCpp, Service
from sparkform.spec.problems import KeyPath

# The least that a Spark has been seen to report.
SPARK_MEMORY = int(119.6 * 2**30)


@dataclass(frozen=True, repr=False, eq=False)
class Node:
    """What every role takes."""

    fleet: Fleet
    lock: Lock
    name: str

    def __repr__(self) -> str:
        return f"Node({self.name})"

    def to_json(self) -> str:
        """How pyinfra's debug-inventory shows it."""
        return repr(self)

    @cached_property
    def spec(self) -> Host:
        """With the ports and drafters that were chosen for its services."""
        host, chosen = self.fleet.hosts[self.name], {}
        for name, service in host.services.items():
            if not service.has_own_port and (pin := self.lock.ports.get(f"{self.name}/{name}")):
                chosen[name] = service.model_copy(update={"port": pin.port})
            if service.has_auto_draft:
                chosen[name] = with_its_drafter(chosen.get(name, service), self.lock)
        return host.model_copy(update={"services": host.services | chosen}) if chosen else host

    @property
    def unsized(self) -> "Node":
        """With no spare memory given out, so that each claim is the least."""
        return Node(self.fleet, self.lock.model_copy(update={"sizes": {}}), self.name)

    def peer(self, name: str) -> "Node":
        return Node(self.fleet, self.lock, name)

    @cached_property
    def members(self) -> list["Member"]:
        own = [(self.name, name) for name in self.spec.enabled_services]
        return [Member(self, *pair) for pair in own + self.fleet.works_for(self.name)]

    @property
    def heads(self) -> list["Member"]:
        """Its own services, without those that it is a worker for."""
        return [member for member in self.members if not member.is_worker]

    @property
    def gateway(self) -> Workload | None:
        return next((one for one in self.workloads if one.is_essential), None)

    @cached_property
    def declared(self) -> list[Workload]:
        """Its workloads, with those that are parked."""
        return [workload for name in KINDS for workload in kind_named(name).declared(self)]

    @cached_property
    def supplied(self) -> list[Workload]:
        """Those that it must have images, files, packages and guards for."""
        return [workload for workload in self.declared if workload.is_enabled]

    @cached_property
    def workloads(self) -> list[Workload]:
        """Those that it keeps running."""
        return [workload for workload in self.supplied if not workload.borrows]

    @property
    def sources_to_compile(self) -> list[LlamaCpp]:
        sources = (member.build_source for member in self.members)
        return [source for source in sources if source and not source.prebuilt]

    def total_memory(self, measured: int | None = None) -> int:
        if measured is None:
            return self.spec.memory.total or SPARK_MEMORY
        # MemTotal moves by kilobytes between boots, which must not change a unit.
        return min(self.spec.memory.total or measured, measured >> 24 << 24)

    def addresses(self, link: int) -> tuple[IPv4Interface, ...]:
        return self.lock.links[link].addresses[self.name]

    def mtu(self, link: int) -> int:
        return self.lock.links[link].mtu or self.fleet.links[link].mtu

    def address_facing(self, other: str) -> str | None:
        link = self.fleet.link_between(self.name, other)
        return None if link is None else str(self.addresses(link)[0].ip)


@dataclass(frozen=True)
class Member(Workload):
    """A service's process on one host: its head, or one of its workers."""

    kind, path = "service", "/v1"
    node: Node
    head: str
    name: str

    @cached_property
    def head_spec(self) -> Host:
        return (self.node.peer(self.head) if self.is_worker else self.node).spec

    @cached_property
    def service(self) -> Service:
        """With the sizes that were chosen for it."""
        pinned = self.node.lock.sizes.get(self.group_key)
        return self.head_spec.services[self.name].with_sizes(pinned.sizes if pinned else None)

    @property
    def spec(self) -> Service:
        return self.service

    @property
    def engine(self) -> Engine:
        return ENGINES[self.service.engine]

    @property
    def at(self) -> KeyPath:
        return "hosts", self.head, "services", self.name

    @property
    def is_worker(self) -> bool:
        return self.head != self.node.name

    @property
    def takes_requests(self) -> bool:
        return not self.is_worker

    @property
    def uses_gpu(self) -> bool:
        return self.node.spec.uses_gpu

    @property
    def allowance(self) -> int:
        return self.engine.start_up_allowance

    @property
    def in_container(self) -> bool:
        return self.service.image is not None

    @property
    def holds_model(self) -> bool:
        """Otherwise its head sends it what it needs."""
        return not self.is_worker or self.engine.workers_hold_model

    @property
    def build_source(self) -> LlamaCpp | None:
        """A worker builds what its head does."""
        return self.engine.build_source(self.service, self.head_spec)

    @property
    def cgroup(self) -> str:
        return self.engine.cgroup(self.unit, self.port)

    @property
    def label(self) -> str:
        return f"{self.name} (worker for {self.head})" if self.is_worker else self.name

    @property
    def group_key(self) -> str:
        return f"{self.head}/{self.name}"

    @property
    def devices(self) -> tuple[str, ...]:
        """The service's hosts in the order of its layers."""
        return *self.service.workers, self.head

    @property
    def port(self) -> int:
        if self.is_worker:
            return self.node.lock.groups[self.group_key].ports[self.node.name]
        return self.service.port

    @property
    def needs_second_port(self) -> bool:
        return not self.is_worker and self.engine.needs_second_port(self.service)

    @property
    def second_port(self) -> int | None:
        groups = self.node.lock.groups
        return groups[self.group_key].ports[self.head] if self.needs_second_port else None

    @property
    def unit(self) -> str:
        if self.is_worker:
            return f"sparkform.{self.engine.worker_kind}.{self.name}.{self.port}.service"
        return service_unit(self.name)

    @property
    def layer_count(self) -> int:
        return self.engine.layer_count(self.service, self.node.lock)

    @property
    def layers(self) -> tuple[int, ...]:
        """How many each of `devices` holds; empty unless sparkform divides the model."""
        if not self.service.workers or not self.layer_count:
            return ()
        if split := self.service.split:
            return apportion(self.layer_count, [split[host] for host in self.devices])
        return tuple(self.node.lock.groups[self.group_key].layers[host] for host in self.devices)

    @property
    def longest_request(self) -> int | None:
        return self.engine.longest_request(self.service, self.head_spec, self.node.lock)

    def claim(self, total: int) -> Claim:
        claims = self.engine.claims(
            self.service, self.head_spec, self.node.lock, total, self.layers
        )
        return claims[self.devices.index(self.node.name)]

    def journals(self) -> list[tuple[str, str]]:
        # The lock names a worker's unit, and has no entry for a group that has never run.
        pin = self.node.lock.groups.get(self.group_key)
        workers = (self.on(host) for host in self.service.workers if pin and host in pin.ports)
        return [(member.node.name, member.unit) for member in (self, *workers)]

    def on(self, host: str) -> "Member":
        return Member(self.node.peer(host), self.head, self.name)
