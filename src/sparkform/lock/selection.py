"""Choose a model's files from a repository's listing."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from itertools import count
from pathlib import PurePosixPath

from sparkform.lock.formats import CONVERT, has_other_suffix
from sparkform.lock.pins import Part
from sparkform.spec import Model
from sparkform.spec.limits import shard_count
from sparkform.spec.problems import Invalid, some_of

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$", re.IGNORECASE)
_WEIGHTS = re.compile(r"(.*?)(?:-(\d{5})-of-(\d{5,6}))?\.safetensors")
_QUANT = re.compile(
    r"(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]+)*|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?))(?=$|[-./])"
)
_SIDECAR = re.compile(r"^(mtp|eagle3|dflash|dspark)-|imatrix", re.IGNORECASE)
_PREFERRED_PROJECTORS = "F16", "BF16", "Q8_0", "F32"
# Copies of the same weights for other runtimes.
_NOT_IN_A_SNAPSHOT = "original/*", "metal/*", "onnx/*", "*.gguf", "*.onnx", "*.h5", "*.msgpack"


def shards_of(name: str) -> list[str]:
    """Every file of the model that `name` belongs to, in order."""
    if not (match := _SHARD.search(name)):
        return [name]
    before, after = name[: match.start(1)], name[match.end(1) :]
    return [f"{before}{index:05}{after}" for index in range(1, shard_count(name) + 1)]


def quant_of(name: str) -> str:
    stem = re.sub(r"\.gguf$", "", _SHARD.sub("", name), flags=re.IGNORECASE)
    found = _QUANT.findall(stem.upper())
    return str(found[-1]) if found else PurePosixPath(stem).name.upper()


def candidates(names: Collection[str], part: Part) -> dict[str, list[str]]:
    """The first file of each model in a listing, by quant."""
    found: dict[str, list[str]] = {}
    for name in sorted({_first_shard(n) for n in names if n.lower().endswith(".gguf")}):
        base = PurePosixPath(name).name
        if ("mmproj" in base.lower()) == (part == "projector"):
            found.setdefault(quant_of(name), []).append(name)
    main = {
        q: [n for n in f if not _SIDECAR.search(PurePosixPath(n).name)] for q, f in found.items()
    }
    return {quant: files for quant, files in main.items() if files} or found


def quant_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    """Sum the shards of each quant in a listing."""
    totals: Counter[str] = Counter()
    for name, size in sizes.items():
        totals[_first_shard(name)] += size
    return {quant: totals[first] for quant, (first, *_) in candidates(sizes, "gguf").items()}


def select(model: Model, part: Part, names: Collection[str]) -> list[str]:
    if model.files:
        chosen = [name for pattern in model.files for name in _named(model, pattern, names)]
    elif part == "snapshot" and not model.quant:
        chosen = sorted(n for n in names if not any(fnmatchcase(n, p) for p in _NOT_IN_A_SNAPSHOT))
    else:
        chosen = [_by_quant(model, part, names)]
    firsts = list(dict.fromkeys(map(_first_shard, chosen)))
    if part != "snapshot" and len(firsts) > 1:
        if all(map(has_other_suffix, firsts)):
            raise Invalid(f"`files` names no GGUF file: {some_of(firsts)}", CONVERT)
        cause = f"`files` names more than one model: {some_of(firsts)}"
        raise Invalid(cause, "name one; its shards follow, and a projector goes under `mmproj`")
    lacking = (shard for first in firsts for shard in shards_of(first) if shard not in names)
    if (missing := next(lacking, None)) or not firsts:
        cause = f"{model.repo} lacks {missing or 'model files'}"
        raise Invalid(cause, "choose another quant or `revision`")
    if part == "snapshot" and not model.files and (missing := missing_weights(firsts)):
        fix = 'choose another `revision`, or take it as it is with `files: ["*"]`'
        raise Invalid(f"{model.repo} lacks {missing}", fix)
    return [shard for first in firsts for shard in shards_of(first)]


def missing_weights(names: Collection[str]) -> str | None:
    """Name a shard that a snapshot lacks. Leftovers beside a whole set of weights do no harm."""
    sets: dict[tuple[str, str], set[str]] = {}
    for match in filter(None, map(_WEIGHTS.fullmatch, names)):
        sets.setdefault((match[1], match[3] or ""), set()).add(match[2])
    gap = None
    for (stem, total), numbers in sets.items():
        if len(numbers) >= int(total or 1):
            return None
        number = next(text for n in count(1) if (text := f"{n:05}") not in numbers)
        gap = f"{stem}-{number}-of-{total}.safetensors"
    return gap


def _first_shard(name: str) -> str:
    match = _SHARD.search(name)
    return f"{name[: match.start(1)]}00001{name[match.end(1) :]}" if match else name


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
    known = candidates(names, part)
    what = "projector" if part == "projector" else "GGUF model"
    if not known:
        other = f"look for {model.repo}-GGUF, or {CONVERT}"
        fix = "remove `mmproj`" if part == "projector" else other
        raise Invalid(f"{model.repo} holds no {what} at {model.revision}", fix)
    quant = (model.quant or "").upper()
    if not quant:
        preferred = [q for q in _PREFERRED_PROJECTORS if q in known and part == "projector"]
        if not preferred and len(known) > 1:
            fix = f"add one, as in {model.repo}:{next(iter(known))}; it has {', '.join(known)}"
            raise Invalid(f"{model.repo} holds several quants", fix)
        quant = (preferred or list(known))[0]
    matches = known.get(quant) or known.get(f"UD-{quant}")
    if not matches:
        listing = ", ".join(f"{q} ({files[0]})" for q, files in known.items())
        fix = f"name an older `revision`, or one that exists: {listing}"
        raise Invalid(f"{model.repo} has no {quant} {what} at {model.revision}", fix)
    if len(matches) > 1:
        fix = f"write {{repo: {model.repo}, files: [NAME]}} with one of: {', '.join(matches)}"
        raise Invalid(f"{model.repo} has several {quant} files", fix)
    return matches[0]
