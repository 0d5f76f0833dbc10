"""`fit` says of each quant what `check` would."""

import json

import pytest

from support import gguf_models as models
from support.fleets import GEMMA, QWEN, TINY, publish_models


def listing(folder):
    return sorted(folder.path.rglob("*"))


@pytest.mark.parametrize(
    "host",
    [
        None,
        "memory: {total: 60 GiB}, services: {}",
        "services: {coder: {model: 'ggml-org/gpt-oss-120b-GGUF:MXFP4'}}",
    ],
)
def test_it_agrees_with_check_and_writes_nothing(folder, sparkform, host):
    if host:
        folder.host(host)
        assert sparkform("lock")[0] == 0
    before = listing(folder)
    status, output, _ = sparkform("fit", GEMMA, "--json")
    (quants,) = json.loads(output)["hosts"].values()
    assert status == 0 and len(quants) == 3 and listing(folder) == before
    assert bool(host) == any(quant["lack"] for quant in quants)
    for quant in quants:
        service = f"services: {{gemma-4-31b-it: {{model: '{quant['model']}'}}, "
        folder.host((host or "services: {}").replace("services: {", service))
        status, output, _ = sparkform("check", "--json")
        assert (status == 0) == bool(quant["sizes"])
        if quant["sizes"]:
            sizes = json.loads(output)["hosts"]["a"]["sizes"]["gemma-4-31b-it"]
            assert quant["sizes"].items() <= sizes.items()


@pytest.mark.parametrize("word", [GEMMA, f"https://huggingface.co/{GEMMA}/", "gemma-31b"])
def test_it_ends_with_yaml_to_paste(folder, sparkform, word):
    status, output, _ = sparkform("fit", word)
    assert status == 0 and "on a stock Spark" in output and "people at once" in output
    folder.write("hosts:\n  a:\n" + output[output.index("    services:") :])
    (member,) = folder.nodes()["a"].members
    assert member.service.model.quant == "Q4_0"


def test_hosts_that_are_alike_share_a_table_and_a_neighbour_is_named(folder, sparkform):
    busy = f"{{services: {{chat: {{model: '{GEMMA}:Q4_0'}}}}}}"
    folder.write(f"hosts: {{a: {{}}, b: {{}}, c: {busy}}}")
    output = sparkform("fit", GEMMA)[1]
    assert f"{GEMMA} on a, b:" in output and "shrinks chat" in output.partition("on c:")[2]


def test_an_encoder_gets_its_task(folder, sparkform):
    assert "task: embed" in sparkform("fit", "test/encoder-GGUF")[1]


def test_two_files_of_one_quant_are_both_shown(folder, own_hub, sparkform, tmp_path):
    publish_models(own_hub, "o/m", tmp_path, {f"{n}-Q8_0.gguf": models.TINY for n in "ab"})
    output = sparkform("fit", "o/m")[1]
    assert "b-Q8_0.gguf" in output and "files:" in output


@pytest.mark.parametrize(
    ("word", "status", "said"),
    [
        (QWEN, 1, "None fits"),
        ("google/gemma-4-31B-it", 2, "holds no GGUF model"),
        (f"{TINY}:Q2_K", 2, "has no Q2_K"),
        ("./model.gguf", 2, "looks like a file"),
        ("gemma", 2, "org/repo"),
    ],
)
def test_refusals(folder, sparkform, word, status, said):
    found, *texts = sparkform("fit", word)
    assert found == status and said in "".join(texts)
