"""Choose a model's files from a repository's listing. Nothing else does."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from sparkform.lock.formats import CONVERT, has_other_suffix
from sparkform.lock.gguf_names import by_quant, drafters_in, first_shard, nearest_quant, shards_of
from sparkform.lock.pins import DRAFTERS, ModelPin, Part, plain_part
from sparkform.lock.snapshots import ReadJson, missing_weights, mistral_weights, snapshot_of
from sparkform.spec import Model
from sparkform.spec.problems import Invalid, some_of

_PREFERRED_PROJECTORS = "F16", "BF16", "Q8_0", "F32"


def select(
    model: Model, part: Part, names: Collection[str], read: ReadJson = lambda name: {}
) -> list[str]:
    is_snapshot = plain_part(part) == "snapshot"
    if model.files:
        chosen = [name for pattern in model.files for name in _named(model, pattern, names)]
    elif is_snapshot and not model.quant:
        chosen = snapshot_of(names, read, as_mistral=part == "mistral")
    else:
        chosen = [_by_quant(model, part, names)]
    firsts = list(dict.fromkeys(map(first_shard, chosen)))
    if not is_snapshot and len(firsts) > 1:
        if all(map(has_other_suffix, firsts)):
            raise Invalid(f"`files` names no GGUF file: {some_of(firsts)}", CONVERT)
        cause = f"`files` names more than one model: {some_of(firsts)}"
        raise Invalid(cause, "name one; its shards follow, and a projector goes under `mmproj`")
    lacking = (shard for first in firsts for shard in shards_of(first) if shard not in names)
    if (missing := next(lacking, None)) or not firsts:
        cause = f"{model.repo} lacks {missing or 'model files'}"
        raise Invalid(cause, "choose another quant or `revision`")
    if is_snapshot and not model.files and (missing := missing_weights(firsts)):
        fix = 'choose another `revision`, or take it as it is with `files: ["*"]`'
        raise Invalid(f"{model.repo} lacks {missing}", fix)
    return [shard for first in firsts for shard in shards_of(first)]


def passed_over(part: Part, names: Collection[str], chosen: Collection[str]) -> tuple[str, ...]:
    """Give what a narrower part would have chosen from: drafters, or Mistral's own weights."""
    if part not in ("gguf", "snapshot"):
        return ()
    others = drafters_in(names) if part == "gguf" else mistral_weights(names)
    return tuple(name for name in others if name not in chosen)


def will_do(plain: ModelPin, part: Part, *, is_the_model: bool) -> bool:
    """Whether a plain pin, which is all that an older lock has, serves for a narrower part."""
    if plain.passed_over:
        return False
    if part == "mistral" or not plain.shape:
        return True
    if part == "draft":
        return not is_the_model or plain.shape.can_draft("draft-mtp")
    return plain.shape.can_draft(part)


def _named(model: Model, pattern: str, names: Collection[str]) -> list[str]:
    if pattern in names:
        return [pattern]
    if found := sorted(name for name in names if fnmatchcase(name, pattern)):
        return found
    like = [n for n in names if PurePosixPath(n).suffix == PurePosixPath(pattern).suffix]
    listing = ", ".join(sorted(like or names)[:60])
    fix = f"name an older `revision`, or one of its files: {listing}"
    raise Invalid(f"{model.repo} has no {pattern} at {model.revision}", fix)


def _by_quant(model: Model, part: Part, names: Collection[str]) -> str:
    quant, known = (model.quant or "").upper(), _candidates(names, part)
    what = "projector" if part == "projector" else "GGUF model"
    if not known:
        other = f"look for {model.repo}-GGUF, or {CONVERT}"
        fix = "remove `mmproj`" if part == "projector" else other
        raise Invalid(f"{model.repo} holds no {what} at {model.revision}", fix)
    if not quant:
        preferred = [q for q in _PREFERRED_PROJECTORS if q in known and part == "projector"]
        if not preferred and len(known) > 1:
            fix = f"add one, as in {model.repo}:{next(iter(known))}; it has {', '.join(known)}"
            raise Invalid(f"{model.repo} holds several quants", fix)
        quant = (preferred or list(known))[0]
    matches = known.get(quant) or known.get(f"UD-{quant}")
    models = by_quant(names, "gguf")
    if not matches and part.startswith("draft") and (quant in models or f"UD-{quant}" in models):
        matches = known[nearest_quant(known, quant)]
    if not matches:
        listing = ", ".join(f"{q} ({files[0]})" for q, files in known.items())
        fix = f"name an older `revision`, or one that exists: {listing}"
        raise Invalid(f"{model.repo} has no {quant} {what} at {model.revision}", fix)
    matches = [name for name in matches if "imatrix" not in name.lower()] or matches
    if len(matches) > 1:
        fix = f"write {{repo: {model.repo}, files: [NAME]}} with one of: {', '.join(matches)}"
        raise Invalid(f"{model.repo} has several {quant} files", fix)
    return matches[0]


def _candidates(names: Collection[str], part: Part) -> dict[str, list[str]]:
    """Give the files of the first role that the repository has, by quant."""
    if part == "projector":
        return by_quant(names, "projector")
    drafters = DRAFTERS if part == "draft" else (part,) if part in DRAFTERS else ()
    found = next(filter(None, (by_quant(names, role) for role in (*drafters, "gguf"))), None)
    # A name may mislead. The header then tells what the file is.
    return found or by_quant(names, *DRAFTERS, "imatrix")
