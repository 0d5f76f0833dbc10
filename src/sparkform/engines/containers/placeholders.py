"""The words that tell each rank of an unknown server its place in the group."""

import re
from collections.abc import Iterator

from sparkform.engines.containers.launch import PLACEHOLDER, Launch
from sparkform.spec import Service
from sparkform.spec.problems import Invalid, KeyPath, some_of
from sparkform.spec.references import OF_A_RANK, OF_A_SERVER

# On a port of its own choice, two groups could collide, and a peer's other users could get in.
_NEEDED = {
    "rank": "which rank it is",
    "head": "where its head is",
    "group_port": "the port on which ranks meet",
}
# A value that is nothing else cannot be meant as JSON or as a template.
_ALONE = re.compile(r"(?:-[\w-]+=)?\{([\w-]+)\}")


def of_rank(service: Service, given: Launch) -> dict[str, object]:
    if not service.workers:
        return {}
    ranks = len(service.workers) + 1
    values = given.rank, ranks, given.head_address, given.second_port, given.address
    return dict(zip(OF_A_RANK, values, strict=True))


def objections(service: Service) -> Iterator[Invalid]:
    texts: list[tuple[KeyPath, str]] = [
        ((key,), word) for key in ("command", "args") for word in getattr(service, key)
    ]
    texts += [(("env", name), text) for name, text in service.env.items() if isinstance(text, str)]
    alone = [(at, found[1]) for at, text in texts if (found := _ALONE.fullmatch(text))]
    if not service.workers:
        for at, name in [(at, name) for at, name in alone if name in OF_A_RANK][:1]:
            yield Invalid(f"`{{{name}}}` stands for nothing on one host", "add `workers`", at=at)
        return
    for at, name in alone:
        if name not in (known := OF_A_RANK if at[0] == "env" else (*OF_A_RANK, *OF_A_SERVER)):
            fix = f"`{at[0]}` takes {some_of([f'{{{one}}}' for one in known])}"
            yield Invalid(f"`{{{name}}}` stands for nothing here", fix, at=at)
    named = {name for _, text in texts for name in PLACEHOLDER.findall(text)}
    for name in (name for name in _NEEDED if service.command and name not in named):
        fix = f"pass it {{{name}}}, in `command` or in `env`"
        yield Invalid(f"nothing tells the server {_NEEDED[name]}", fix, at=("command",))
