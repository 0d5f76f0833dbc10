"""The settings that `tune` tries."""

import re
from collections.abc import Iterator

from sparkform.engines.base import Alternative
from sparkform.lock.drafters import Offered, beside
from sparkform.spec import Model, Service

_SPECULATION = re.compile(r"(--|LLAMA_ARG_)(spec|draft)([-_].*)?", re.IGNORECASE)
_LENGTHS, _BLOCK_LENGTHS = (3, 6, 2), (6, 12, 3)
# These guess from the text so far. A short match guesses often, which pays if checking is cheap.
# The ngram-map kinds take each prompt to continue the last, and stop guessing where it does not.
_NGRAMS = {
    "n-grams, 3 then 8": ("ngram-simple", {"size-n": 3, "size-m": 8}),
    "n-grams, 3 then 16": ("ngram-simple", {"size-n": 3, "size-m": 16}),
    "n-grams, 2 then 4": ("ngram-simple", {"size-n": 2, "size-m": 4}),
    "n-grams, 4 then 12": ("ngram-simple", {"size-n": 4, "size-m": 12}),
    "n-grams, 6 then 32": ("ngram-simple", {"size-n": 6, "size-m": 32}),
    "shared n-grams, 8 then 16": ("ngram-mod", {"n-match": 8, "n-min": 4, "n-max": 16}),
    "shared n-grams, 24 then 64": ("ngram-mod", {}),
}
# A prompt up to this long is one micro-batch in any case.
_SMALL_BATCH = 512


def ways_to_draft(service: Service, offered: Offered, own_kind: str | None) -> list[Alternative]:
    """`own_kind` is that of the service's `draft`."""
    args = tuple(_without_speculation(service.args))
    env = {name: value for name, value in service.env.items() if not _SPECULATION.fullmatch(name)}

    def way(label: str, draft: Model | None, *words: object) -> Alternative:
        return Alternative(label, {"draft": draft, "args": (*args, *map(str, words)), "env": env})

    drafts = {kind: beside(service.model, file) if file else None for kind, file in offered.items()}
    drafts |= {own_kind: service.draft} if own_kind else {}

    def drafting(choice: int) -> Iterator[Alternative]:
        for kind, draft in drafts.items():
            is_block = kind in ("draft-dflash", "draft-dspark")
            length = (_BLOCK_LENGTHS if is_block else _LENGTHS)[choice]
            words = "--spec-type", kind, "--spec-draft-n-max", length
            yield way(f"{kind}, {length} tokens", draft, *words)

    ngrams = []
    for label, (kind, sizes) in _NGRAMS.items():
        words = (word for name in sizes for word in (f"--spec-{kind}-{name}", sizes[name]))
        ngrams.append(way(label, None, "--spec-type", kind, *words))
    likeliest = [way("no drafter", None), *drafting(0), *ngrams[:2]]
    return [*likeliest, *drafting(1), *drafting(2), *ngrams[2:]]


def further_settings(service: Service, prompt_tokens: int) -> list[Alternative]:
    other = "q8_0" if service.kv_cache_type == "f16" else "f16"
    found = [Alternative(f"{other} cache", {"kv_cache_type": other}, changes_answers=True)]
    sizes = (512, 1024, 2048) if prompt_tokens > _SMALL_BATCH else ()
    return found + [Alternative(f"ubatch {size}", {"ubatch": size}) for size in sizes]


def _without_speculation(args: tuple[str, ...]) -> Iterator[str]:
    is_dropped = False
    for word in args:
        if re.match("--?[A-Za-z]", word):
            is_dropped = bool(_SPECULATION.fullmatch(word))
        if not is_dropped:
            yield word
