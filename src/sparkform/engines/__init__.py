"""One module an engine, with its keys, claim, unit parts, progress metrics and known failures."""

import re
from collections.abc import Iterator
from importlib import import_module
from textwrap import shorten

from sparkform.engines.base import Engine
from sparkform.spec import Service
from sparkform.spec.problems import Invalid
from sparkform.spec.service import ENGINE_NAMES

ENGINES: dict[str, Engine] = {
    name: import_module(f"{__name__}.{name.replace('.', '_')}").ENGINE for name in ENGINE_NAMES
}
# The keys of a service that only some engines take.
_ENGINE_KEYS = frozenset(key for engine in ENGINES.values() for key in engine.keys)
_ERROR = r"(?i)(error|exception|fatal|panic): |^E: |^sparkform: it "


def check_service(service: Service) -> Iterator[Invalid]:
    """Refuse the keys of other engines, and what its own engine objects to."""
    engine = ENGINES[service.engine]
    for key in sorted(service.model_fields_set & _ENGINE_KEYS - engine.keys):
        if getattr(service, key):
            cause = f"does not apply to `engine: {service.engine}`"
            yield Invalid(cause, "remove it, or change `engine`", at=(key,))
    if service.slots > engine.most_slots:
        cause = f"is out of range: {service.engine} has at most {engine.most_slots}"
        yield Invalid(cause, "lower it", at=("slots",))
    if service.draft and service.task != "chat":
        yield Invalid("only a chat service drafts", "remove `draft`", at=("draft",))
    yield from engine.check(service)


def likely_cause(log: str, engine: Engine | None = None) -> str | None:
    return next((advice for sign, advice in _known(engine) if re.search(sign, log)), None)


def telling_line(log: str) -> str:
    """Give the line that shows a known failure, or else the first that reports an error."""
    signs = *(sign for sign, _ in _known(None)), _ERROR
    found = (line for sign in signs for line in log.splitlines() if re.search(sign, line))
    return shorten(next(found, "").removeprefix("sparkform: "), 200, placeholder=" ...")


def _known(engine: Engine | None) -> Iterator[tuple[str, str]]:
    """The default engine's signs are the most general, and come last."""
    engines = [engine, ENGINES[ENGINE_NAMES[0]]] if engine else reversed(ENGINES.values())
    return (entry for each in engines for entry in each.failures.items())
