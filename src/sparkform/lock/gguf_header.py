"""Reads a model's shape from its GGUF headers.

The gguf package's own reader maps a whole local file, so it cannot read a header by range.
"""

import math
import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from sparkform.lock.formats import LFS_POINTER, OTHER_MAGIC
from sparkform.lock.gguf_stream import Stream, UnreadableModel
from sparkform.lock.shape import MAX_BLOCKS, Hyperparameter, Scalar, Shape

MAX_KEYS = 4096
MAX_TENSORS = 65536
MAX_NAME_BYTES = 1024
MAX_DIMENSIONS = 4
# What goes into the lock: hyperparameter values, and names of tensors outside the blocks.
MAX_KEPT = 16384

_STRING, _ARRAY = 8, 9
_SCALAR_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_WIDEST_ELEMENT = 8
_BLOCK_TENSOR = re.compile(r"blk\.([0-9]+)\.")


class _Tensor(NamedTuple):
    offset: int
    name: str
    type: int
    dimensions: tuple[int, ...]


@dataclass
class _Metadata:
    values: dict[str, Hyperparameter]
    architecture: str = ""
    tokens: int = 0


def read_shape(shards: Sequence[BinaryIO]) -> Shape:
    """The shape of the model in these files, first shard first."""
    if not shards:
        raise UnreadableModel("there is no GGUF file to read")
    headers = [_read_header(Stream(shard)) for shard in shards]
    _check_shards([metadata for metadata, _ in headers])
    metadata = headers[0][0]
    if not re.fullmatch(r"[A-Za-z0-9_.+-]+", metadata.architecture):
        raise UnreadableModel("the header names no architecture, so this GGUF file is not a model")
    hyperparameters = _hyperparameters(metadata)
    block_bytes, tensor_bytes = _group([size for _, shard in headers for size in _sizes(shard)])
    embedded = [
        math.prod(tensor.dimensions[1:])
        for _, shard in headers
        for tensor in shard
        if tensor.name == "token_embd.weight"
    ]
    shape = Shape(
        architecture=metadata.architecture,
        hyperparameters=hyperparameters,
        vocabulary=max([metadata.tokens, *embedded]),
        block_bytes=block_bytes,
        tensor_bytes=tensor_bytes,
    )
    if not shape.is_projector and not shape.count("block_count"):
        raise UnreadableModel("the header gives no block count, so this is not a language model")
    _check_limit(shape.count("block_count"), MAX_BLOCKS, "blocks")
    return shape


def _read_header(stream: Stream) -> tuple[_Metadata, list[_Tensor]]:
    magic = stream.take(4)
    if magic == b"vers" and stream.take(19) == b"ion https://git-lfs":
        raise UnreadableModel(LFS_POINTER)
    if magic != b"GGUF":
        raise UnreadableModel(f"{OTHER_MAGIC} {magic!r}")
    (version,) = stream.numbers("I")
    if version not in (2, 3):
        found = "big-endian GGUF" if version >> 24 in (2, 3) else f"GGUF version {version}"
        raise UnreadableModel(f"{found} is unsupported: expected little-endian version 2 or 3")
    tensors, keys = stream.numbers("QQ")
    _check_limit(tensors, MAX_TENSORS, "tensors")
    _check_limit(keys, MAX_KEYS, "keys")
    metadata = _Metadata({})
    for _ in range(keys):
        _read_entry(stream, metadata)
    return metadata, [_read_tensor(stream) for _ in range(tensors)]


def _read_entry(stream: Stream, metadata: _Metadata) -> None:
    key = stream.name(MAX_NAME_BYTES)
    (kind,) = stream.numbers("I")
    if key == "general.architecture" and kind == _STRING:
        metadata.architecture = stream.name(MAX_NAME_BYTES)
        return
    is_array = kind == _ARRAY
    kind, count = stream.numbers("IQ") if is_array else (kind, 1)
    if key == "tokenizer.ggml.tokens":
        metadata.tokens = count
    if kind == _STRING:
        stream.skip_strings(count)
    elif kind == _ARRAY:
        raise UnreadableModel(f"{key!r} is an array of arrays, past the nesting limit of one")
    elif kind not in _SCALAR_CODES:
        raise UnreadableModel(f"the header is damaged: {key!r} has the unknown value type {kind}")
    elif count > MAX_BLOCKS:
        stream.skip(count * struct.calcsize(_SCALAR_CODES[kind]))
    else:
        values = stream.numbers(f"{count}{_SCALAR_CODES[kind]}")
        metadata.values[key] = values if is_array else values[0]


def _read_tensor(stream: Stream) -> _Tensor:
    name = stream.name(MAX_NAME_BYTES)
    (rank,) = stream.numbers("I")
    _check_limit(rank, MAX_DIMENSIONS, "dimensions of a tensor")
    *dimensions, kind, offset = stream.numbers(f"{rank}QIQ")
    _check_limit(math.prod(max(size, 1) for size in dimensions), 2**48, "elements of a tensor")
    return _Tensor(offset, name, kind, tuple(dimensions))


def _check_shards(shards: Sequence[_Metadata]) -> None:
    """A shard left out would make the model look smaller than it is."""
    expected = shards[0].values.get("split.count") or 1
    if expected != len(shards):
        raise UnreadableModel(f"the model has {expected} file(s), but {len(shards)} were given")
    for number, shard in enumerate(shards):
        if shard.values.get("split.no", 0) != number:
            raise UnreadableModel(f"file {number + 1} is not shard {number + 1} of the model")


def _check_limit(found: int, limit: int, what: str) -> None:
    if found > limit:
        raise UnreadableModel(f"{found} {what} are past the limit of {limit}")


def _hyperparameters(metadata: _Metadata) -> dict[str, Hyperparameter]:
    prefix = f"{metadata.architecture}."
    kept: dict[str, Hyperparameter] = {}
    total = 0
    for key, value in metadata.values.items():
        if not key.startswith(prefix):
            continue
        values = value if isinstance(value, tuple) else (value,)
        total += len(values)
        _check_limit(total, MAX_KEPT, "hyperparameter values")
        if all(map(math.isfinite, values)):
            values = tuple(map(_shortened, values))
            kept[key.removeprefix(prefix)] = values if isinstance(value, tuple) else values[0]
    return kept


def _shortened(value: Scalar) -> Scalar:
    """A 32-bit 1e-06 would otherwise be locked as 9.999999974752427e-07."""
    return float(f"{value:.7g}") if isinstance(value, float) and abs(value) < 1e38 else value


def _sizes(tensors: Sequence[_Tensor]) -> Iterator[tuple[str, int]]:
    from gguf import GGML_QUANT_SIZES  # brings numpy, which most commands never need

    packing = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()}
    measured: dict[int, tuple[int, int]] = {}
    ordered = sorted(tensors)
    for tensor, following in zip(ordered, [*ordered[1:], None], strict=False):
        elements = math.prod(tensor.dimensions)
        # A type newer than the gguf package is measured by the distance to the next tensor.
        if tensor.type not in packing and elements and following:
            gap = following.offset - tensor.offset
            measured[tensor.type] = (elements, gap) if gap else (1, _WIDEST_ELEMENT)
        group, size = packing.get(tensor.type) or measured.get(tensor.type, (1, _WIDEST_ELEMENT))
        yield tensor.name, -(-elements * size // group)


def _group(sizes: Sequence[tuple[str, int]]) -> tuple[tuple[int, ...], dict[str, int]]:
    blocks: Counter[int] = Counter()
    others: Counter[str] = Counter()
    for name, size in sizes:
        if block := _BLOCK_TENSOR.match(name):
            blocks[int(block[1])] += size
        else:
            others[name if name.count(".") < 2 else name.partition(".")[0]] += size
    count = max(blocks, default=-1) + 1
    _check_limit(count, MAX_BLOCKS, "blocks")
    _check_limit(len(others), MAX_KEPT, "tensors outside the blocks")
    return tuple(blocks[index] for index in range(count)), dict(others)
