"""llama.cpp is given only what may be GGUF."""

import struct

import pytest

from support import gguf_models as models

SAFETENSORS = struct.pack("<Q", 2) + b"{}"


@pytest.mark.parametrize("memory", ["", "memory: 9 GB"])
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.safetensors", SAFETENSORS, "is not GGUF"),
        ("pytorch_model.bin", b"PK\3\4", "is not GGUF"),
        ("m.gguf", b"<!DOCTYPE html>", "may be a web page"),
        ("m.gguf", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.gguf", b"", "download it again"),
    ],
)
def test_a_file_in_another_format_is_refused(folder, name, content, words, memory):
    (folder.path / name).write_bytes(content)
    problem = str(folder.service(memory, model=f"{{file: {name}}}").problem())
    assert words in problem and "convert_hf_to_gguf.py, or use `engine: vllm`" in problem
    assert "`memory`" not in problem


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("{path: /m/model.safetensors}", ""),
        ("{path: /m/model.PTH}", "memory: 9 GB"),
        ("test/tiny-GGUF", "draft: {path: /m/d.bin}, memory: 9 GB"),
        ("{file: inventories}", "memory: 9 GB"),
        ("{repo: google/gemma-4-E4B-it, files: [model.safetensors]}", "memory: 30 GB"),
        ("{repo: google/gemma-4-E4B-it, files: ['*']}", "memory: 30 GB"),
        ("google/gemma-4-E4B-it", "memory: 30 GB"),
    ],
)
def test_other_ways_to_name_one_are_refused(folder, model, keys):
    assert "convert_hf_to_gguf.py" in folder.service(keys, model=model).problem().fix


def test_a_gguf_that_cannot_be_measured_needs_memory(folder):
    (folder.path / "m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 4, 0, 0))
    assert "declare `memory`" in folder.service(model="{file: m.gguf}").problem().fix
    assert folder.service("memory: 9 GB", model="{file: m.gguf}").problems() == []


def test_a_gguf_may_have_any_name(folder):
    models.write_sparse(folder.path / "m.bin", models.TINY)
    assert folder.service(model="{file: m.bin}").problems() == []


def test_a_repository_that_lacks_a_shard_is_taken_only_on_request(folder, own_hub):
    own_hub.publish("o/m", {"model-00001-of-00002.safetensors": SAFETENSORS})
    keys = "engine: vllm, image: v, memory: 0.4"
    assert "lacks model-00002-of-00002" in folder.service(keys, model="o/m").problem().cause
    assert folder.service(keys, model="{repo: o/m, files: ['*']}").problems() == []
