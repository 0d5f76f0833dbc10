"""What an engine that runs in a container is told, and what it answers with."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from sparkform.spec import Service
from sparkform.spec.problems import Invalid

# Kept between starts, for as long as the service keeps its image.
CACHE = "/sparkform/cache"
KEY_FILE = "/sparkform/secrets/api-key"
# With a `$` before it, it is a shell's variable.
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


@dataclass(frozen=True)
class Launch:
    alias: str
    gpu: bool
    # Of the host's whole memory.
    share: float
    # In the container, by the key that names each model.
    paths: Mapping[str, str]
    second_port: int | None = None
    # In a group: the head is rank 0, and addresses are those on the link.
    rank: int = 0
    address: str = ""
    head_address: str = ""
    # In bytes, what `share` comes to; and the port that this process was given.
    memory: int = 0
    port: int = 0


@dataclass(frozen=True)
class ServerCommand:
    # The whole of it, since the image's entry point is not used.
    argv: list[str]
    # Defaults, which the service's `env` overrides.
    env: dict[str, str] = field(default_factory=dict)
    # The variable that takes the API key, which is set only inside the container.
    key_variable: str | None = None
    # Whether it imports the agent's middleware, which asks for that key on every route.
    loads_key_guard: bool = False
    # Whether it would download gpt-oss's vocabulary at each start.
    needs_vocabulary: bool = False
    # Lines of shell, run at each start, that may add to its arguments.
    steps: list[str] = field(default_factory=list)
    # Whether they need AVAILABLE: in a group, the least that any of its hosts has available.
    ranks_agree: bool = False
    # Whether it opens ports for ranks to meet on, as PyTorch does even for a single one.
    has_ranks: bool = False
    # What the placeholders in the service's own `env` stand for.
    env_values: Mapping[str, object] = field(default_factory=dict)


def filled(words: Iterable[str], values: Mapping[str, object]) -> list[str]:
    """Other braces stay as they are, since arguments hold JSON."""
    return [
        PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word) for word in words
    ]


def is_gpt_oss(service: Service) -> bool:
    """Tell by its name, or by the parser that it is given."""
    words = str(service.model), *service.command, *service.args
    return any(re.search(r"gpt[-_]?oss", word, re.IGNORECASE) for word in words)


def keyed_variables(service: Service, keys: Mapping[str, str]) -> Iterator[Invalid]:
    for name in sorted(service.env.keys() & keys.keys()):
        yield Invalid(f"{name} cannot be set in `env`", keys[name], at=("env", name))


def unnamed_draft(service: Service, example: str | None) -> Iterator[Invalid]:
    """`example` is what to add to `args`; None if the engine's command names it by itself."""
    is_named = any("{draft}" in word for word in (*service.command, *service.args))
    if service.draft and not is_named and example:
        yield Invalid("nothing tells the engine of this model", f"add {example}", at=("draft",))
    elif is_named and "draft" not in service.models:
        yield Invalid("`{draft}` stands for no model", "add `draft: org/repo`", at=("args",))


def objections_to_ranks(service: Service) -> Iterator[Invalid]:
    if service.parallel and not service.workers:
        yield Invalid("one host has nothing to divide", "add `workers`", at=("parallel",))
    for key in (key for key, model in service.models.items() if model.path and service.workers):
        cause = "a model on one host cannot be brought to the others"
        yield Invalid(cause, "name a repository, or a {file: PATH}", at=(key,))


def draft_method(service: Service) -> str | None:
    """Tell a drafter's kind by the words in its name, in vLLM's terms."""
    name = str(service.draft).lower()
    words = {"eagle3": "eagle3", "eagle": "eagle", "dflash": "dflash", "dspark": "dspark"}
    words |= {"assistant": "mtp", "mtp": "mtp"}
    return next((method for word, method in words.items() if word in name), None)
