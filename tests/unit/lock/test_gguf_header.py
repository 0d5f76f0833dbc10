import io
import struct
import subprocess
import sys
from contextlib import ExitStack

import pytest
import yaml
from gguf import GGUFReader
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkform.engines.llama_cpp.architectures import KNOWN
from sparkform.engines.llama_cpp.memory import claim, split_claims
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.lock.gguf_header import UnreadableModel, read_shape
from sparkform.lock.shape import Shape
from support import gguf_models as models

FUZZ = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def string(key, value):
    return text(key) + struct.pack("<I", 8) + text(value)


def number(key, value):
    kind, code = {bool: (7, "?"), int: (11, "q"), float: (12, "d")}[type(value)]
    return text(key) + struct.pack(f"<I{code}", kind, value)


def array(key, kind, count, data=b""):
    return text(key) + struct.pack("<IIQ", 9, kind, count) + data


def tensor(name, dimensions, kind=0, offset=0):
    rank = len(dimensions)
    return text(name) + struct.pack(f"<I{rank}QIQ", rank, *dimensions, kind, offset)


def header(*entries, tensors=(), architecture="llama", blocks=1):
    named = [string("general.architecture", architecture)] if architecture else []
    counted = [number(f"{architecture}.block_count", blocks)] if blocks else []
    keys = [*named, *counted, *entries]
    return b"".join([b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys)), *keys, *tensors])


def read(data):
    return read_shape([io.BytesIO(data)])


def read_files(*paths):
    with ExitStack() as stack:
        return read_shape([stack.enter_context(path.open("rb")) for path in paths])


class Trickle:
    """Can only be read, and returns fewer bytes than asked for, as a socket may."""

    def __init__(self, data, most):
        self.rest, self.most, self.reads = io.BytesIO(data), most, 0

    def read(self, size):
        self.reads += 1
        return self.rest.read(min(size, self.most))


def test_sizes_agree_with_the_gguf_package(tmp_path):
    path = models.write_sparse(tmp_path / "m.gguf", models.GEMMA_4_E4B)
    theirs = {each.name: each.n_bytes for each in GGUFReader(path).tensors}

    shape = read_files(path)

    assert (shape.architecture, shape.blocks, shape.vocabulary) == ("gemma4", 42, 262144)
    assert (shape.trained_context, shape.tied, shape.has_pooling) == (131072, True, False)
    assert shape.weights == sum(theirs.values())
    assert shape.block_bytes[5] == sum(n for name, n in theirs.items() if name.startswith("blk.5."))
    assert shape.tensor_bytes["token_embd.weight"] == theirs["token_embd.weight"]
    assert shape.hyperparameters == {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in (models.GEMMA_4_E4B.hyperparameters | {"vocab_size": 262144}).items()
    }


def test_a_shape_survives_the_lock_file(tmp_path):
    shape = read_files(models.write_sparse(tmp_path / "m.gguf", models.GEMMA_4_31B))
    locked = yaml.safe_dump(shape.model_dump(mode="json"))
    for loader in (yaml.SafeLoader, yaml.BaseLoader):
        assert {Shape.model_validate(yaml.load(locked, loader))} == {shape}


def test_shards_add_up_and_none_may_be_missing(tmp_path):
    whole = models.write_sparse(tmp_path / "whole.gguf", models.TINY)
    first, second, third = models.write_shards(tmp_path / "part.gguf", models.TINY, 3)
    assert read_files(first, second, third) == read_files(whole)
    with pytest.raises(UnreadableModel, match="has 3 file"):
        read_files(first, second)
    with pytest.raises(UnreadableModel, match="file 2 is not shard 2"):
        read_files(first, third, second)
    with pytest.raises(UnreadableModel, match="no GGUF file"):
        read_files()


def test_a_projector(tmp_path):
    shape = read_files(models.write_sparse(tmp_path / "mmproj.gguf", models.PROJECTOR))
    assert shape.is_projector
    assert (shape.blocks, shape.trained_context) == (0, None)
    assert shape.weights == sum(each.size for each in models.tensors_of(models.PROJECTOR))
    assert set(shape.tensor_bytes) == {"v", "mm"}


@pytest.mark.parametrize(("kind", "pools"), [(-1, False), (0, False), (1, True), (4, True)])
def test_pooling(kind, pools):
    assert read(header(number("llama.pooling_type", kind))).has_pooling is pools


@pytest.mark.parametrize("most", [3, 2**30])
def test_reading_stops_at_the_end_of_the_header(most):
    words = ["", "a", "long" * 50, "", "", "", "end"]
    data = header(array("tokenizer.ggml.tokens", 8, len(words), b"".join(map(text, words))))
    stream = Trickle(data + b"weights", most)
    assert read_shape([stream]).vocabulary == len(words)
    assert stream.rest.read() == b"weights"


def test_a_large_vocabulary_takes_few_reads():
    tokens = b"".join(text(f"token{index}") for index in range(262144))
    stream = Trickle(header(array("tokenizer.ggml.tokens", 8, 262144, tokens)), 2**30)
    assert read_shape([stream]).vocabulary == 262144
    assert stream.reads < 200


def test_an_unknown_tensor_type_is_measured_by_its_offsets():
    tensors = [
        tensor("blk.0.a", [1024], kind=200, offset=0),
        tensor("blk.1.a", [2048], kind=200, offset=320),
    ]
    assert read(header(tensors=tensors)).block_bytes == (320, 640)
    assert read(header(tensors=tensors[:1])).block_bytes == (8 * 1024,)


REFUSALS = {
    "not GGUF": b"<!DOCTYPE html>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "breaks off at byte 0": b"",
    "version 1 is unsupported": b"GGUF" + struct.pack("<I", 1),
    "big-endian": b"GGUF" + struct.pack(">I", 3),
    "tensors are past the limit": b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
    "keys are past the limit": b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60),
    "name of .* past the limit": header(struct.pack("<Q", 2**40)),
    "limit of 128 MiB": header(array("scores", 6, 2**40)),
    "past the limit of 128": header(array("tokens", 8, 1, struct.pack("<Q", 2**63))),
    "limit of .* strings": header(array("tokens", 8, 2**40)),
    "nesting limit": header(array("nested", 9, 1)),
    "unknown value type 99": header(array("odd", 99, 1)),
    "no architecture": header(architecture=""),
    "names no architecture": header(architecture="\x1b[2J"),
    "no block count": header(blocks=-3),
    "1000000 blocks are past": header(blocks=10**6),
    "100000 blocks are past": header(tensors=[tensor("blk.99999.a", [1])]),
    "dimensions of a tensor": header(tensors=[tensor("a", [1] * 5)]),
    "elements of a tensor": header(tensors=[tensor("a", [2**40, 2**40])]),
    "hyperparameter values": header(*(array(f"llama.{n}", 0, 999, bytes(999)) for n in range(20))),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusal(cause):
    with pytest.raises(UnreadableModel, match=cause):
        read(REFUSALS[cause])


SAMPLE = header(
    array("tokenizer.ggml.tokens", 8, 2, text("a") + text("bc")),
    array("gemma4.attention.head_count_kv", 4, 2, struct.pack("<2I", 2, 1)),
    number("gemma4.attention.key_length", 64),
    tensors=[tensor("token_embd.weight", [32, 2]), tensor("blk.0.a", [32], offset=256)],
    architecture="gemma4",
    blocks=2,
)


def test_every_truncation_is_cut_short():
    for size in range(len(SAMPLE)):
        with pytest.raises(UnreadableModel, match="cut short"):
            read(SAMPLE[:size])


def test_importing_the_reader_leaves_numpy_alone():
    program = "import sys, sparkform.lock.gguf_header; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def assert_refused_or_claimable(data, flash_attention=True):
    try:
        shape = read(data)
    except UnreadableModel:
        return
    assert Shape.model_validate_json(shape.model_dump_json()) == shape
    chosen = Settings(
        4096, flash_attention=flash_attention, checkpoints=2, speculation=("draft-mtp",)
    )
    whole = claim(shape, chosen, projector=shape, draft=shape)
    assert whole.weights >= shape.weights
    for share in (whole, *split_claims(shape, chosen, [1, shape.blocks])):
        assert all(type(size) is int and size >= 0 for size in share.parts.values())


@FUZZ
@given(st.dictionaries(st.integers(4, len(SAMPLE) - 1), st.integers(0, 255), max_size=4))
def test_damaged_bytes(damage):
    assert_refused_or_claimable(bytes(damage.get(*byte) for byte in enumerate(SAMPLE)))


KEYS = sorted(
    {"nextn_predict_layers", "num_loops", "attention.recurrent_layers", "wkv.head_size"}.union(
        *(
            model.hyperparameters
            for model in (models.GEMMA_4_E4B, models.QWEN_3_5_27B, models.GLM_4_7_FLASH)
        )
    )
)
COUNTS = st.sampled_from([0, 1, 2, 7, 64, -1, 2**32, 2**63 - 1, -(2**63)])
VALUES = COUNTS | st.booleans() | st.floats() | st.just("text") | st.lists(COUNTS, max_size=9)


def entry(key, value):
    if isinstance(value, list):
        return array(key, 11, len(value), struct.pack(f"<{len(value)}q", *value))
    return string(key, value) if isinstance(value, str) else number(key, value)


@FUZZ
@given(
    st.sampled_from([*KNOWN, "clip", "new"]),
    st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=5, max_size=15),
    st.booleans(),
)
def test_absurd_hyperparameters(architecture, values, flash_attention):
    entries = [entry(f"{architecture}.{key}", value) for key, value in values.items()]
    data = header(*entries, architecture=architecture, blocks=6)
    assert_refused_or_claimable(data, flash_attention)
