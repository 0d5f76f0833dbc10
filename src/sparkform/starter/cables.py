"""Find which hosts share a cable or a switch."""

import secrets
from concurrent.futures import ThreadPoolExecutor

from sparkform.resources.machine.links.facts import PORTS
from sparkform.resources.machine.links.host.cables import ListenForCalls
from sparkform.ssh.shell import Shell

# A host and one of its ports.
End = tuple[str, int]


def listen(shells: dict[str, Shell], cabled: dict[str, list[int]]) -> dict[End, set[End]]:
    """Who is heard at each end. A carrier alone does not say where a cable leads."""
    ends = [(host, port) for host, ports in cabled.items() for port in ports]
    by_call = {str(index): end for index, end in enumerate(ends)}
    token = secrets.token_hex(8)
    for host in cabled:
        # Passwords are asked for one at a time, before any host starts to listen.
        shells[host].run(["true"], as_root=True)

    def on(host: str) -> dict[End, set[End]]:
        calls = {PORTS[port][0]: call for call, (name, port) in by_call.items() if name == host}
        heard = shells[host].read(ListenForCalls(token, calls), as_root=True)
        return {by_call[calls[name]]: {by_call[c] for c in heard[name]} for name in calls}

    with ThreadPoolExecutor(len(cabled)) as threads:
        return {end: far for found in threads.map(on, cabled) for end, far in found.items()}


def links_from(heard: dict[End, set[End]]) -> list[dict[str, int]]:
    """Each link's port on each of its hosts. Of two cables between the same hosts, one is used."""
    order = list(heard)
    links: dict[frozenset[str], dict[str, int]] = {}
    for end, others in heard.items():
        ports: dict[str, int] = {}
        for host, port in sorted({end, *others}, key=order.index):
            ports.setdefault(host, port)
        if len(ports) > 1:
            links.setdefault(frozenset(ports), ports)
    return list(links.values())
