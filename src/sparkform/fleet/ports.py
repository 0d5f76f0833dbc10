"""Give a port to each service that names none."""

from collections.abc import Collection, Mapping
from itertools import count

from sparkform.lock.pins import Lock, PortPin
from sparkform.spec import Fleet, Host
from sparkform.spec.service import FIRST_PORT


def pin_ports(fleet: Fleet, lock: Lock, stored: Lock) -> Lock:
    """A port that was given is kept, also while its service is parked."""
    known_models = {key.partition(" (")[0] for key in stored.models}
    pins: dict[str, PortPin] = {}
    for name, host in fleet.hosts.items():
        keys = {
            s: f"{name}/{s}" for s, service in host.services.items() if not service.has_own_port
        }
        earlier = {s: stored.ports[key].port for s, key in keys.items() if key in stored.ports}
        chosen = _ports(host, earlier, known_models)
        if earlier or list(chosen.values()) != [FIRST_PORT]:
            pins |= {keys[service]: PortPin(port=port) for service, port in chosen.items()}
    return lock.model_copy(update={"ports": dict(sorted(pins.items()))})


def adopt_first_port(fleet: Fleet, lock: Lock, host: str, in_use: Mapping[str, int]) -> Lock:
    """Leave port 30000 with the service that the host shows to have it, as the lock may not."""
    own = {name: f"{host}/{name}" for name in fleet.hosts[host].enabled_services}
    given = {name: lock.ports[key] for name, key in own.items() if key in lock.ports}
    holder = next((name for name in given if in_use.get(name) == FIRST_PORT), None)
    newcomer = next((name for name in given if given[name].port == FIRST_PORT), None)
    if not holder or not newcomer or newcomer in in_use:
        return lock
    swapped = {own[holder]: given[newcomer], own[newcomer]: given[holder]}
    return lock.model_copy(update={"ports": lock.ports | swapped})


def _ports(host: Host, earlier: Mapping[str, int], known_models: Collection[str]) -> dict[str, int]:
    enabled = host.enabled_services
    taken = {service.port for service in enabled.values() if service.has_own_port}
    taken |= host.fixed_ports.keys()
    chosen: dict[str, int] = {}
    for name in sorted(earlier, key=lambda name: name not in enabled):
        if earlier[name] not in taken:
            taken.add(chosen.setdefault(name, earlier[name]))
    parked = {service.port for service in host.services.values() if service.has_own_port}
    free = (p for p in count(FIRST_PORT) if p not in taken and (p == FIRST_PORT or p not in parked))
    left = [name for name, service in enabled.items() if not service.has_own_port]
    # One whose model was pinned before is likely to be the one that has had port 30000.
    left.sort(key=lambda name: str(enabled[name].model) not in known_models)
    return chosen | {name: next(free) for name in left if name not in chosen}
