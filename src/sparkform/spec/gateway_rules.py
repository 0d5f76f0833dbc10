"""Rules for gateways, for the aliases that they route, and for services that start on demand."""

import re
from collections.abc import Iterator

from sparkform.spec.fleet import Fleet
from sparkform.spec.gateway import Gateway
from sparkform.spec.host import Host
from sparkform.spec.problems import Invalid, Problem
from sparkform.spec.service import Service

_ROUTABLE = re.compile(r"[ -~]{1,256}")


def broken_gateway_rules(fleet: Fleet) -> Iterator[Problem]:
    first: dict[str, tuple[str, str, Service]] = {}
    meanings: dict[str, str] = {}
    for host_name, host in fleet.hosts.items():
        for error in _of_gateway(host, host.gateway) if host.gateway else ():
            yield fleet.problem(error, "hosts", host_name)
        for name, service in host.services.items():
            errors = list(_of_start(host, service))
            if host.gateway and service.enabled:
                alias, own = service.alias or name, (host_name, name, service)
                errors += _of_alias(alias, own, first.setdefault(alias, own))
                # So that a third is compared with the one on its own host.
                first[alias] = own
                errors += _of_names(alias, service, meanings)
            elif service.further_names and service.image and not host.gateway:
                cause = f"only a gateway knows a further name, and {service.engine} only the first"
                errors.append(Invalid(cause, "give the host `gateway: {}`", at=("alias",)))
            yield from (fleet.problem(e, "hosts", host_name, "services", name) for e in errors)


def _of_gateway(host: Host, gateway: Gateway) -> Iterator[Invalid]:
    if gateway.listen != "localhost" and not gateway.keys:
        fix = "add `keys` with a line from `sparkform key NAME`, or `keys: none` to let anyone in"
        yield Invalid("a gateway beyond localhost needs keys", fix, at=("gateway", "listen"))
    elif gateway.keys == {}:
        # Revoking the last key must not open the gateway.
        fix = "add one, or write `keys: none` to let anyone in"
        yield Invalid("no key is left", fix, at=("gateway", "keys"))
    for name, service in host.enabled_services.items():
        if service.has_own_port and service.port in (gateway.port, gateway.hop_port):
            cause = f"the gateway listens on ports {gateway.port} and {gateway.hop_port}"
            yield Invalid(cause, "give it another `port`, or none", at=("services", name, "port"))


def _of_start(host: Host, service: Service) -> Iterator[Invalid]:
    at = ("start",)
    if not service.is_on_demand:
        if "idle" in service.model_fields_set:
            cause = "only an on-demand service is unloaded when idle"
            yield Invalid(cause, "add `start: on-demand`, or remove `idle`", at=("idle",))
    elif not host.gateway:
        cause = "only a request through a gateway can load it, and its host has none"
        yield Invalid(cause, "give the host `gateway: {}`, or remove `start`", at=at)
    elif service.workers:
        cause = "a service with `workers` cannot be loaded on demand: no host can start another's"
        yield Invalid(cause, "remove `start`", at=at)
    elif service.listen == "lan":
        cause = "a request to its own port on the LAN could not load it"
        yield Invalid(cause, "remove `listen`, and use the gateway's URL", at=at)


def _of_names(alias: str, service: Service, meanings: dict[str, str]) -> Iterator[Invalid]:
    """`meanings` has the first name that each name so far stands for."""
    for name in (alias, *service.further_names):
        if not _ROUTABLE.fullmatch(name):
            cause = f"the gateway cannot route {name[:300]!a}"
            yield Invalid(cause, "use up to 256 letters, digits and signs of ASCII", at=("alias",))
        elif "," in name:
            fix = f"for several names, write a list: [{name.replace(',', ', ')}]"
            yield Invalid(f"`{name}` would be one name, with its comma", fix, at=("alias",))
        elif (other := meanings.setdefault(name, alias)) != alias:
            cause = f"`{name}` would stand for both `{other}` and `{alias}`"
            fix = "remove it from one; replicas have the same first name"
            yield Invalid(cause, fix, at=("alias",))


def _of_alias(
    alias: str, own: tuple[str, str, Service], earlier: tuple[str, str, Service]
) -> Iterator[Invalid]:
    (host, name, service), (other_host, other_name, other) = own, earlier
    fix = "give one of them another `alias`"
    if other_host == host and other_name != name:
        yield Invalid(f"`{other_name}` on this host is also called `{alias}`", fix, at=("alias",))
    elif differing := [k for k in ("model", "task") if getattr(service, k) != getattr(other, k)]:
        cause = f"`{alias}` has another {differing[0]} on {other_host}, so they are no replicas"
        yield Invalid(cause, fix, at=(differing[0],))
