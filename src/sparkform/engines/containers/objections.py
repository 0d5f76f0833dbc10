"""What vLLM and SGLang are both sure to refuse, told from a service's keys."""

import re
from collections.abc import Iterator

from sparkform.engines.containers.flags import flags_in
from sparkform.spec import Model, Service
from sparkform.spec.problems import Invalid

_GEMMA_4 = re.compile(r"gemma-4-(e?\d+b)\b(.*-assistant)?", re.IGNORECASE)


def to_names(service: Service) -> Iterator[Invalid]:
    if re.fullmatch(r"-[^ ]*[^ \d.][^ ]*", service.alias or ""):
        cause = f"{service.engine} would read this name as a flag"
        yield Invalid(cause, "start it with a letter or a digit", at=("alias",))
    model, draft = _gemma_4(service.model), _gemma_4(service.draft)
    if model and model[2]:
        cause = f"{service.model} is a drafter, which cannot answer by itself"
        yield Invalid(cause, "name it under `draft`, and its model here", at=("model",))
    elif model and draft and draft[2] and model[1].lower() != draft[1].lower():
        cause = f"{service.draft} drafts for Gemma 4 {draft[1]}, and the model is {model[1]}"
        yield Invalid(cause, "name the assistant of this model", at=("draft",))


def is_assistant(model: Model | None) -> bool:
    return bool((found := _gemma_4(model)) and found[2])


def lacking_for_tools(service: Service, needed: dict[str, str]) -> list[str]:
    """A note for a chat service. `needed` has the flags, each with what follows it."""
    given = [flag.name for flag in flags_in(service.args, needed)]
    missing = " ".join(flag + rest for flag, rest in needed.items() if flag not in given)
    if not missing or service.task != "chat":
        return []
    return [f"agents and chat pages send tools, which it cannot call without `{missing}` in `args`"]


def _gemma_4(model: Model | None) -> re.Match[str] | None:
    return _GEMMA_4.search(model.repo) if model and model.repo else None
