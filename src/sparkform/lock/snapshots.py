"""Which of a whole repository's files an engine loads, where it holds the same weights twice."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from itertools import count
from pathlib import PurePosixPath

# Gives a JSON file of the repository; an empty one if it is absent or cannot be understood.
ReadJson = Callable[[str], Mapping[str, object]]
LARGEST_JSON = 2**26

_WEIGHTS = re.compile(r"(.*?)(?:-(\d{5})-of-(\d{5,6}))?\.safetensors")
_INDEX = "model.safetensors.index.json"
# The two layouts of the main weights. Other files, such as mtp.safetensors, are loaded beside them.
_SHARDS = re.compile(r"model(\.(b?fp?\d+))?(\.safetensors)?(-\d+-of-\d+)?\.safetensors")
_MISTRAL = re.compile(r"consolidated[^/]*\.safetensors")
# For other runtimes.
_NEVER = "original/* metal/* onnx/* openvino/* coreml/* *.gguf *.onnx *.onnx_data *.h5 *.msgpack"
_NEVER += " *.ot *.tflite *.mlmodel"
# Older formats, and what training left. Other .pt files may be heads that an engine does load.
_BESIDE_SAFETENSORS = "pytorch_model*.bin pytorch_model*.json *.pth *.ckpt *.nemo model.pt"
_BESIDE_SAFETENSORS += " consolidated*.pt optimizer.pt training_args.bin"


def snapshot_of(names: Collection[str], read: ReadJson, *, as_mistral: bool) -> list[str]:
    """Choose all that an engine may need, with one set of weights."""
    names = {name for name in names if not _matches(name, _NEVER)}
    folders = {PurePosixPath(name).parent for name in names if name.endswith(".safetensors")}
    for path in map(PurePosixPath, list(names)):
        is_older = path.parent in folders and _matches(path.name, _BESIDE_SAFETENSORS)
        if is_older or (PurePosixPath() in folders and _matches(str(path), "checkpoint-*/*")):
            names.remove(str(path))
    shards, mistral = set(filter(_SHARDS.fullmatch, names)), mistral_weights(names)
    are_usable = shards and not missing_weights(shards)
    are_usable = are_usable and ("config.json" in names or "params.json" not in names)
    if mistral and (as_mistral or not are_usable):
        return sorted(names - shards - {_INDEX})
    unused = {*mistral, "consolidated.safetensors.index.json", *_unindexed(shards, read)}
    return sorted(names - unused)


def mistral_weights(names: Collection[str]) -> list[str]:
    return sorted(filter(_MISTRAL.fullmatch, names))


def loaded_bytes(sizes: Mapping[str, int]) -> int:
    """Count one set of weights, whatever else a lock or a folder holds."""
    for suffix in (".safetensors", ".gguf", ".bin", ".pt", ".pth"):
        found = [name for name in sizes if name.endswith(suffix)]
        if found := [name for name in found if "/" not in name] or found:
            break
    main = {name for name in found if _SHARDS.fullmatch(name) or _MISTRAL.fullmatch(name)}
    rivals = [files for files in _sets(main).values() if not missing_weights(files)] or [main]
    largest = max(sum(sizes[name] for name in files) for files in rivals)
    return largest + sum(sizes[name] for name in set(found) - main)


def missing_weights(names: Collection[str]) -> str | None:
    """Name a shard that a snapshot lacks. Leftovers beside a whole set of weights do no harm."""
    gap = None
    for (stem, total), files in _sets(names).items():
        if len(files) >= int(total or 1):
            return None
        shards = (f"{stem}-{number:05}-of-{total}.safetensors" for number in count(1))
        gap = next(shard for shard in shards if shard not in files)
    return gap


def code_elsewhere(read: ReadJson, own: str | None) -> tuple[str, ...]:
    """Name the other repositories whose Python it asks for, as `org/repo--module.Class`."""
    maps = (read(name).get("auto_map") for name in ("config.json", "tokenizer_config.json"))
    found = re.findall(r"(\w[\w.-]*/\w[\w.-]*)--\w", repr(list(maps)))
    return tuple(sorted(set(found) - {own}))


def as_object(content: bytes) -> Mapping[str, object]:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _unindexed(shards: set[str], read: ReadJson) -> set[str]:
    """Find the sets of other precisions, and those that an earlier upload left."""
    if len(sets := _sets(shards)) < 2:
        return set()
    placed = read(_INDEX).get("weight_map")
    indexed = set(map(str, placed.values())) if isinstance(placed, dict) else set()
    whole = {file for file in indexed if _SHARDS.fullmatch(file)}
    if whole and whole <= shards:
        return shards - whole
    plain = {file for (stem, _), files in sets.items() if stem == "model" for file in files}
    return shards - plain if plain else set()


def _sets(names: Collection[str]) -> dict[tuple[str, str], set[str]]:
    """Group safetensors files by their stem and their number of shards."""
    sets: dict[tuple[str, str], set[str]] = {}
    for match in filter(None, map(_WEIGHTS.fullmatch, sorted(names))):
        sets.setdefault((match[1], match[3] or ""), set()).add(match[0])
    return sets


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())
