"""What a GGUF file's name says: its shards, its quant, and whether it is a model at all."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from sparkform.lock.pins import DRAFTERS

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$", re.IGNORECASE)
_QUANT = re.compile(
    r"(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]+)*|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?))(?=$|[-./])"
)


def shards_of(name: str) -> list[str]:
    """Every file of the model that `name` belongs to, in order."""
    if not (match := _SHARD.search(name)):
        return [name]
    before, after = name[: match.start(1)], name[match.end(1) :]
    return [f"{before}{index:05}{after}" for index in range(1, max(int(match[2]), 1) + 1)]


def first_shard(name: str) -> str:
    match = _SHARD.search(name)
    return f"{name[: match.start(1)]}00001{name[match.end(1) :]}" if match else name


def quant_named(name: str) -> str | None:
    return next(reversed(_QUANT.findall(_stem(name).upper())), None)


def quant_of(name: str) -> str:
    return quant_named(name) or PurePosixPath(_stem(name)).name.upper()


def _stem(name: str) -> str:
    return re.sub(r"\.gguf$", "", _SHARD.sub("", name), flags=re.IGNORECASE)


def role_of(name: str) -> str:
    """Give `projector`, one of DRAFTERS, `imatrix` for calibration data, or `gguf` for a model."""
    *folders, base = name.lower().split("/")
    if "mmproj" in base:
        return "projector"
    for role in DRAFTERS:
        # Not by a suffix: `-MTP` also marks a whole model that has its head inside.
        kind = role.removeprefix("draft-")
        if kind in folders or base.startswith(f"{kind}-"):
            return role
    # With a quant in its name, `-imatrix` marks weights that were made with such data.
    is_bare = "imatrix" in base and not re.search(r"q\d|fp4", base)
    is_data = is_bare or base.startswith("imatrix") or base.endswith(".imatrix.gguf")
    return "imatrix" if is_data else "gguf"


def by_quant(names: Collection[str], *roles: str) -> dict[str, list[str]]:
    """Give the first file of each model in a listing that has one of these roles."""
    found: dict[str, list[str]] = {}
    for name in sorted({first_shard(n) for n in names if n.lower().endswith(".gguf")}):
        if role_of(name) in roles:
            found.setdefault(quant_of(name), []).append(name)
    return found


def nearest_quant(known: Collection[str], quant: str) -> str:
    """Drafters come in few quants, so llama.cpp takes the nearest in bits to the model's."""
    wanted = bits_of(quant)
    return quant if quant in known else min(known, key=lambda one: abs(bits_of(one) - wanted))


def bits_of(quant: str) -> int:
    return int(found[0]) if (found := re.search(r"[0-9]{1,2}", quant)) else 0


def drafters_in(names: Collection[str]) -> list[str]:
    return sorted(name for files in by_quant(names, *DRAFTERS).values() for name in files)


def quant_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    """Sum the shards of each quant of the model in a listing."""
    totals: Counter[str] = Counter()
    for name, size in sizes.items():
        totals[first_shard(name)] += size
    return {quant: totals[first] for quant, (first, *_) in by_quant(sizes, "gguf").items()}
