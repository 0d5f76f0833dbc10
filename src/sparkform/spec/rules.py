"""Rules that span several keys or several hosts."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from ipaddress import IPv4Network

from sparkform.spec.fleet import Fleet, Link
from sparkform.spec.gateway_rules import broken_gateway_rules
from sparkform.spec.host import Host
from sparkform.spec.problems import Invalid, Problem, suggest
from sparkform.spec.service import Service
from sparkform.spec.sources import LlamaCpp
from sparkform.spec.written_secrets import secrets_in_vars, written_secrets

MAX_WORKERS = 15


def broken_rules(fleet: Fleet) -> Iterator[Problem]:
    for index, link in enumerate(fleet.links):
        for error in _link_rules(fleet, index, link):
            yield fleet.problem(error, "links", index)
    yield from overlapping_subnets(fleet, (link.subnets for link in fleet.links))
    yield from broken_gateway_rules(fleet)
    machines: dict[tuple[str, int | None], str] = {}
    for name, host in fleet.hosts.items():
        if (twin := machines.setdefault((host.address, host.ssh.port), name)) != name:
            # Each would remove the other's services.
            error = Invalid(f"{twin} has the same address", "list each machine once")
            yield fleet.problem(error, "hosts", name, "address")
        for error in (*_host_rules(host), *secrets_in_vars(host.vars)):
            yield fleet.problem(error, "hosts", name)
        for error in (*_app_rules(host), *_order_rules(host)):
            yield fleet.problem(error, "hosts", name, "apps")
        for error in _container_rules(host):
            yield fleet.problem(error, "hosts", name)
        for service_name, service in host.services.items():
            for error in (*_service_rules(host, service), *_worker_rules(fleet, name, service)):
                yield fleet.problem(error, "hosts", name, "services", service_name)


def overlapping_subnets(
    fleet: Fleet, by_link: Iterable[Iterable[IPv4Network]]
) -> Iterator[Problem]:
    ordered = sorted((subnet, index) for index, subnets in enumerate(by_link) for subnet in subnets)
    outer, owner = None, 0
    for subnet, index in ordered:
        if outer is None or not outer.overlaps(subnet):
            outer, owner = subnet, index
            continue
        error = Invalid(
            f"{subnet} overlaps {outer}, on {fleet.links[owner]}", "use separate subnets"
        )
        yield fleet.problem(
            error, "links", index if fleet.links[index].subnets else owner, "subnets"
        )


def _host_rules(host: Host) -> Iterator[Invalid]:
    yield from _build_rules(host, host.llama_cpp)
    ports: dict[int, str] = {}
    for name, service in host.enabled_services.items():
        if service.has_own_port and (other := ports.setdefault(service.port, name)) != name:
            cause = f"`{other}` also listens on port {service.port}"
            yield Invalid(cause, "give each its own `port`, or none", at=("services", name, "port"))
    if host.system.gpu_clock_max and not host.uses_gpu:
        cause = "a host with `accelerator: cpu` has no GPU to cap"
        yield Invalid(cause, "remove it", at=("system", "gpu_clock_max"))
    for index, model in enumerate(host.prefetch):
        if model.path:
            yield Invalid("a `path` is already on the host", "remove it", at=("prefetch", index))


def _app_rules(host: Host) -> Iterator[Invalid]:
    ports = {s.port: f"`{name}`" for name, s in host.enabled_services.items() if s.has_own_port}
    if gateway := host.gateway:
        ports |= dict.fromkeys((gateway.port, gateway.hop_port), "the gateway")
    for name, app in host.apps.items():
        if app.enabled and app.port and ports.setdefault(app.port, f"`{name}`") != f"`{name}`":
            cause = f"{ports[app.port]} also listens on port {app.port}"
            yield Invalid(cause, "have one of them use another", at=(name, "port"))


def _container_rules(host: Host) -> Iterator[Invalid]:
    holders = {"gateway": "the gateway"} | dict.fromkeys(host.services, "a service")
    for kind, containers in (("app", host.apps), ("job", host.jobs)):
        for name, one in containers.items():
            errors = [*one.objections(), *written_secrets(one)]
            if name in holders:
                errors.append(Invalid(f"{holders[name]} has this name", f"rename the {kind}"))
            if one.uses_gateway and not host.gateway:
                cause = "it names `{gateway}`, and its host has none"
                errors.append(Invalid(cause, "give the host `gateway: {}`"))
            if one.gpu and not host.uses_gpu:
                cause = "its host has `accelerator: cpu`"
                errors.append(Invalid(cause, "write `gpu: false`", at=("gpu",)))
            yield from (Invalid(e.cause, e.fix, at=(f"{kind}s", name, *e.at)) for e in errors)
        holders |= dict.fromkeys(containers, "an app")


def _order_rules(host: Host) -> Iterator[Invalid]:
    for name, app in host.apps.items():
        for index, other in enumerate(app.after):
            at = name, "after", index
            if other in host.services or other == "gateway":
                fix = "remove it: a boot starts apps after the host's services and its gateway"
                yield Invalid(f"`{other}` is no app", fix, at=at)
            elif other not in host.apps:
                fix = suggest(other, host.apps.keys() - {name}, "name an app of the same host")
                yield Invalid(f"its host has no app named `{other}`", fix, at=at)
            elif app.enabled and not host.apps[other].enabled:
                cause = f"`{other}` has `enabled: false`, so `{name}` would never start"
                yield Invalid(cause, "enable both or neither, or remove it here", at=at)
    try:
        TopologicalSorter({name: app.after for name, app in host.apps.items()}).prepare()
    except CycleError as error:
        loop = error.args[1][::-1]
        cause = f"this is a loop, so none of them could start: {' after '.join(loop)}"
        yield Invalid(cause, f"remove `{loop[1]}` here", at=(loop[0], "after"))


def _build_rules(host: Host, build: LlamaCpp) -> Iterator[Invalid]:
    wanted = build.cmake.get("GGML_CUDA", "").upper()
    if wanted and (wanted in ("ON", "1", "TRUE", "YES", "Y")) != host.uses_gpu:
        cause = f"this contradicts `accelerator: {host.accelerator}`"
        yield Invalid(cause, "set `accelerator` instead", at=("llama_cpp", "cmake", "GGML_CUDA"))


def _service_rules(host: Host, service: Service) -> Iterator[Invalid]:
    if service.listen == "lan" and service.api_key is None:
        fix = "add `api_key: {env: NAME}`, or `api_key: none` to let anyone in"
        yield Invalid("a service on the LAN needs a key", fix, at=("listen",))
    if len(service.mod_folders) < len(service.mods):
        yield Invalid("two mods have one name", "list each once, or rename a folder", at=("mods",))
    if service.llama_cpp:
        yield from _build_rules(host, service.llama_cpp)
        if service.llama_cpp.cmake and host.llama_cpp_for(service).prebuilt:
            cause = "the host's `prebuilt` is not compiled, so `cmake` has no effect"
            yield Invalid(cause, "add a `ref` or an `archive`", at=("llama_cpp", "cmake"))
    yield from written_secrets(service)


def _worker_rules(fleet: Fleet, head: str, service: Service) -> Iterator[Invalid]:
    if len(service.workers) > MAX_WORKERS:
        cause = f"llama.cpp drives at most {MAX_WORKERS + 1} devices"
        yield Invalid(cause, "name fewer workers", at=("workers",))
        return
    for index, worker in enumerate(service.workers):
        at = "workers", index
        if worker not in fleet.hosts:
            yield _no_such_host(fleet, worker, at)
        elif worker == head or worker in service.workers[:index]:
            yield Invalid(f"{worker} already serves this model", "name further hosts only", at=at)
        elif fleet.link_between(head, worker) is None:
            fix = f"add `- hosts: [{head}, {worker}]` under `links`"
            yield Invalid(f"no link joins {head} and {worker}", fix, at=at)
        elif fleet.hosts[worker].accelerator != fleet.hosts[head].accelerator:
            cause = f"{worker} and {head} differ in `accelerator`, so they cannot share a build"
            yield Invalid(cause, "give both the same one", at=at)
    if service.split and (not service.workers or {*service.split} != {head, *service.workers}):
        fix = f"give a weight for each of: {', '.join((head, *service.workers))}"
        cause = "`split` must weigh this host and each of its `workers`"
        yield Invalid(cause, fix if service.workers else "add `workers`", at=("split",))


def _link_rules(fleet: Fleet, index: int, link: Link) -> Iterator[Invalid]:
    earlier_links: dict[int, str] = {}
    for position, host in enumerate(link.hosts):
        at = "hosts", position
        earlier = [other for other in fleet.links_of(host) if other < index]
        if host not in fleet.hosts:
            yield _no_such_host(fleet, host, at)
        elif len(earlier) > 1:
            yield Invalid(f"{host} has only two ports", "join more hosts through a switch", at=at)
        elif earlier and (other := earlier_links.setdefault(earlier[0], host)) != host:
            yield Invalid(f"{other} and {host} are already linked", "keep one link", at=at)
        elif earlier and fleet.links[earlier[0]].ports.get(host, -1) == link.ports.get(host):
            cause = f"another link uses this port of {host}"
            yield Invalid(cause, "use the other port", at=("ports", host))
    for host in link.ports.keys() - set(link.hosts):
        yield Invalid(f"{host} is not on this link", suggest(host, link.hosts), at=("ports", host))
    yield from _subnet_rules(link)


def _subnet_rules(link: Link) -> Iterator[Invalid]:
    if not link.subnets:
        return
    at = ("subnets",)
    if len(link.subnets) != 2:
        yield Invalid("a port has two interfaces, each on its own subnet", "give two", at=at)
    for subnet in link.subnets:
        if subnet.num_addresses - 2 < len(link.hosts):
            yield Invalid(f"{subnet} is too small for these hosts", "use a /24", at=at)


def _no_such_host(fleet: Fleet, name: str, at: tuple[str, int]) -> Invalid:
    fix = suggest(name, fleet.hosts, "add it under `hosts`")
    return Invalid(f"no host is named `{name}`", fix, at=at)
