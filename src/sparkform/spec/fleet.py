"""All the hosts of one inventory, and the cables between them."""

from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from sparkform.spec.document import Element
from sparkform.spec.gateway import Gateway
from sparkform.spec.host import Host
from sparkform.spec.problems import Invalid, Place, Problem
from sparkform.spec.scalars import Names, Section, listed


class Link(Section):
    hosts: Names = Field(
        description="Two hosts on a cable, or any number on a switch. A ring is three links; a "
        "host has two ports"
    )
    subnets: Annotated[tuple[IPv4Network, ...], BeforeValidator(listed)] = Field(
        default=(),
        description="Two IPv4 subnets, one for each interface of a port. Hosts count from .10. "
        "Overlaps are refused. Default: the first two free /24s from 192.168.100.0",
    )
    mtu: int = Field(default=9000, ge=1280, le=9978, description="1280 to 9978")
    ports: dict[str, Annotated[int, Field(ge=0, le=1)]] = Field(
        default_factory=dict, description="`{HOST: 0 or 1}`. Default: found on each host"
    )

    @field_validator("hosts")
    @classmethod
    def _several(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(hosts)) != len(hosts) or len(hosts) < 2:
            raise Invalid("a link joins two or more different hosts", "write it like [a, b]")
        return hosts

    def __str__(self) -> str:
        return " - ".join(self.hosts)


@dataclass(frozen=True, repr=False)
class Fleet:
    hosts: dict[str, Host]
    links: tuple[Link, ...] = ()
    # The lock file stands beside this one.
    inventory: Path = Path("inventories/default.yaml")
    # The merged YAML, kept to say where a key was written.
    document: Element = field(default=Element(None, Place()), compare=False)

    def problem(self, error: Invalid, *path: str | int) -> Problem:
        """Place an error at a key, such as "hosts", "spark-a", "storage"."""
        path += error.at
        place = self.document.locate(path)
        return Problem(
            place if place.file else Place(key=".".join(map(str, path))), error.cause, error.fix
        )

    def links_of(self, host: str) -> list[int]:
        return self._links_by_host.get(host, [])

    def link_between(self, host: str, other: str) -> int | None:
        return next((i for i in self.links_of(host) if i in self.links_of(other)), None)

    def works_for(self, host: str) -> list[tuple[str, str]]:
        """The head and name of each enabled service that has this host as a worker."""
        return self._services_by_worker.get(host, [])

    @property
    def has_groups(self) -> bool:
        return bool(self._services_by_worker)

    @cached_property
    def parked(self) -> set[str]:
        """HOST/SERVICE of each service that has `enabled: false`."""
        return {
            f"{name}/{service}"
            for name, host in self.hosts.items()
            for service in host.services.keys() - host.enabled_services.keys()
        }

    @cached_property
    def has_containers(self) -> bool:
        """Whether any service runs in one."""
        return any(s.image for host in self.hosts.values() for s in host.enabled_services.values())

    @cached_property
    def serves_the_lan(self) -> bool:
        workloads = (one for host in self.hosts.values() for one in host.workloads.values())
        places = [getattr(one, "listen", None) for one in workloads]
        return "lan" in (*places, *(gateway.listen for gateway in self.gateways.values()))

    @cached_property
    def gateways(self) -> dict[str, Gateway]:
        return {name: host.gateway for name, host in self.hosts.items() if host.gateway}

    @cached_property
    def _links_by_host(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, link in enumerate(self.links):
            for host in link.hosts:
                found.setdefault(host, []).append(index)
        return found

    @cached_property
    def _services_by_worker(self) -> dict[str, list[tuple[str, str]]]:
        found: dict[str, list[tuple[str, str]]] = {}
        for head, host in self.hosts.items():
            for name, service in host.enabled_services.items():
                for worker in service.workers:
                    found.setdefault(worker, []).append((head, name))
        return found
