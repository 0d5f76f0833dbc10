"""Find the hosts that belong together, directly or through others."""

from collections.abc import Iterable, Sequence


def clusters(hosts: Iterable[str], ties: Iterable[Sequence[str]]) -> list[list[str]]:
    """Give each of `hosts` once, in their order, with whatever hosts it is tied to."""
    neighbours: dict[str, list[str]] = {}
    for first, *others in filter(None, ties):
        for other in others:
            neighbours.setdefault(first, []).append(other)
            neighbours.setdefault(other, []).append(first)
    found, seen = [], set[str]()
    for host in hosts:
        if host in seen:
            continue
        cluster = [host]
        for member in cluster:
            cluster += [h for h in dict.fromkeys(neighbours.get(member, ())) if h not in cluster]
        seen.update(cluster)
        found.append(cluster)
    return found
