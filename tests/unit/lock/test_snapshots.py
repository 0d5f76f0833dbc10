"""A whole repository is fetched, and counted, with one set of weights."""

import json

import pytest

from sparkform.engines import likely_cause
from sparkform.fleet.budget import budget_of
from sparkform.lock.file import write_lock
from sparkform.lock.snapshots import loaded_bytes, snapshot_of
from sparkform.resources.content.models.desired import wanted_sets
from sparkform.spec.scalars import GIB
from support.fleets import publish_models

VLLM = "engine: vllm, image: local, memory: 0.65"
INDEX = "model.safetensors.index.json"
OWN = "consolidated.safetensors"


def shards(total, stem="model"):
    return " ".join(f"{stem}-{n + 1:05}-of-{total:05}.safetensors" for n in range(total))


@pytest.mark.parametrize(
    ("kept", "left", "indexed"),
    [
        (f"{shards(2)} {INDEX} config.json params.json tekken.json", OWN, ""),
        (f"{shards(2)} config.json", f"{shards(3, 'consolidated')} {OWN}.index.json", ""),
        (f"{OWN} params.json", "", ""),
        (f"{OWN} params.json", f"{shards(2)} {INDEX}", ""),
        (f"{OWN} config.json", "model-00001-of-00002.safetensors", ""),
        ("model.safetensors", "pytorch_model.bin rust_model.ot openvino/m.bin a.pth a.nemo", ""),
        ("model.safetensors sparse_linear.pt 2_Dense/pytorch_model.bin m.py", "model.pt", ""),
        ("pytorch_model.bin pytorch_model.bin.index.json", "tf_model.h5 coreml/a/weight.bin", ""),
        ("model.safetensors", f"{shards(2, 'model.fp32')} checkpoint-500/model.safetensors", ""),
        (f"{shards(2)} mtp.safetensors", f"{shards(3)} model.safetensors", shards(2)),
        (f"{shards(2)} {shards(3)}", "", shards(4)),
        (f"{shards(2)} model-00003-of-00003.safetensors", "", "kept"),
    ],
)
def test_what_is_kept(kept, left, indexed):
    index = {"weight_map": dict(enumerate((kept if indexed == "kept" else indexed).split()))}
    names = f"{kept} {left}".split()
    assert snapshot_of(names, {INDEX: index}.get, as_mistral=False) == sorted(kept.split())


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (f"{shards(3)} {shards(2, 'consolidated')}", 3),
        (f"{shards(2)} mtp.safetensors pytorch_model.bin checkpoint-5/model.safetensors", 3),
        (f"{shards(2)} {shards(3)}", 3),
        ("layer-1.safetensors layer-2.safetensors", 2),
        (f"{shards(2, 'weights/model')}", 2),
        ("pytorch_model.bin openvino/m.bin", 1),
        ("README.md", 0),
    ],
)
def test_what_is_counted(names, count):
    assert loaded_bytes(dict.fromkeys(names.split(), 1)) == count


@pytest.fixture
def publish(own_hub, tmp_path):
    files = {OWN: 44 * GIB, "config.json": b"{}", "params.json": b"{}"}
    files |= dict.fromkeys(shards(2).split(), 22 * GIB)
    return lambda: publish_models(own_hub, "o/m", tmp_path, files)


def weights_of(folder):
    node = folder.nodes()["a"]
    assert budget_of(node).claims["chat"].weights == 44 * GIB
    (files,) = wanted_sets(node)
    return " ".join(file.name for file in files.files if file.size > GIB)


@pytest.mark.parametrize(
    ("args", "weights"),
    [
        ("--tokenizer-mode mistral", shards(2)),
        ("--load_format mistral", OWN),
        ("--config-format=mistral --load-format auto", OWN),
        ("--config-format mistral --load-format safetensors", shards(2)),
    ],
)
def test_mistrals_own_weights_come_when_asked_for(folder, publish, args, weights):
    first = publish()
    write_lock(folder.inventory, folder.service(VLLM, model="o/m").pin())
    publish()
    write_lock(folder.inventory, folder.service(f"{VLLM}, args: {args}", model="o/m").pin())
    assert weights_of(folder) == weights
    assert [pin.commit for pin in folder.pin(locked=True).models.values()] == [first]


@pytest.mark.parametrize("args", ["[]", "--load-format mistral"])
def test_a_lock_with_both_sets_stays_and_is_counted_once(folder, publish, own_hub, args):
    publish()
    (pin,) = folder.service(VLLM, model="{repo: o/m, files: '*'}").pin().models.values()
    lock = folder.pin().model_copy(update={"models": {"o/m (snapshot)": pin}})
    write_lock(folder.inventory, lock)
    own_hub.reset_counts()
    assert folder.service(f"{VLLM}, args: {args}", model="o/m").pin(locked=True) == lock
    assert (weights_of(folder), own_hub.requests) == (f"{OWN} {shards(2)}", [])
    (upgraded,) = folder.pin(upgrade=["chat"]).models.values()
    assert upgraded.size < 45 * GIB


@pytest.mark.parametrize("model", ["o/m", "{file: local}"])
@pytest.mark.parametrize(
    ("name", "content", "is_warned"),
    [
        ("config.json", {"auto_map": {"AutoModel": "o/code--modeling.Bert"}}, True),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["o/code--t.T", None]}}, True),
        ("config.json", {"auto_map": {"AutoModel": "modeling.Bert"}}, False),
        ("config.json", ["auto_map"], False),
    ],
)
def test_code_in_another_repository_is_warned_of(
    folder, own_hub, sparkform, model, name, content, is_warned
):
    own_hub.publish("o/m", {name: json.dumps(content).encode()})
    (folder.path / "local").mkdir()
    (folder.path / "local" / name).write_text(json.dumps(content))
    folder.service(VLLM, model=model)
    for verb in ("lock", "check"):
        status, output, _ = sparkform(verb)
        assert (status, "code from o/code" in " ".join(output.split())) == (0, is_warned)
    folder.service(f"{VLLM}, env: {{HF_HUB_OFFLINE: 0, TRANSFORMERS_OFFLINE: 0}}", model=model)
    assert "o/code" not in sparkform("check")[1]


def test_the_log_of_such_a_model_gets_advice():
    frame = 'File "transformers/dynamic_module_utils.py", line 1, in get_cached_module_file\n'
    error = "OSError: We couldn't connect to 'https://huggingface.co' to load the files"
    assert "HF_HUB_OFFLINE: 0" in likely_cause(frame + error)
    assert likely_cause(error) is None
