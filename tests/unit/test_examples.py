"""The example fleets work, and the reference is complete."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
import yaml

from sparkform.lock import pins
from support import pages
from support.fleets import GEMMA_COMMIT
from support.registry import layer

ROOT = Path(__file__).parents[2]
PINS = pins.Lock, pins.ModelPin, pins.FilePin, pins.SourcePin, pins.LinkPin, pins.GroupPin
PINS += pins.ImagePin, pins.ImageBuild, pins.DraftsPin

# No test can run these images, so an example may only join what a source says works together.
KNOWN_TO_RUN = {
    # NVIDIA's playbooks for vLLM and SGLang. Neither names a drafter for these.
    "vllm/vllm-openai:gemma4-cu130": {"google/gemma-4-31B-it", "google/gemma-4-E4B-it"},
    "lmsysorg/sglang:latest-cu130": {"nvidia/Qwen3-8B-FP8"},
    # The preview of vllm-project/vllm#41745, which added Gemma 4's drafters.
    "vllm/vllm-openai:gemma4-0505-arm64-cu130": {
        "google/gemma-4-31B-it",
        "google/gemma-4-31B-it-assistant",
        "google/gemma-4-26B-A4B-it",
        "google/gemma-4-26B-A4B-it-assistant",
    },
    # The playbook's image. Others serve this model with vLLM; the playbook does not list it.
    "nvcr.io/nvidia/vllm:26.05.post1-py3": {"Qwen/Qwen3-235B-A22B-GPTQ-Int4"},
}


def containers():
    """Each service or app in the examples and the docs that names a registry's image."""

    def within(section):
        if isinstance(section, dict):
            yield from [section] if "/" in str(section.get("image")) else []
            for inner in section.values():
                yield from within(inner)

    texts = [path.read_text() for path in ROOT.glob("inventories/*.yaml")]
    texts += [example.text for example in pages.examples("yaml")]
    return [section for text in texts for section in within(yaml.safe_load(text))]


@pytest.fixture
def examples(folder, registry):
    for name in ("inventories", "group_data", "files"):
        shutil.copytree(ROOT / name, folder.path / name, ignore=shutil.ignore_patterns("*.lock"))
    for path in folder.path.glob("inventories/*.yaml"):
        for image in re.findall(r"image: (\S+/\S+)", path.read_text()):
            registry.publish(image, [layer({})])
            path.write_text(path.read_text().replace(image, f"{registry.name}/{image}"))
    return folder


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("inventories/*.yaml"))])
def test_an_example_fits_and_renders(examples, sparkform, name):
    status, output, errors = sparkform("check", "-i", name)
    assert (status, errors) == (0, "")
    assert "would fit on one Spark" not in output and "warning" not in output
    assert "\nExecStart=" in sparkform("render", "-i", name)[1]


def test_each_example_names_an_image_that_can_load_its_models():
    shown = {(c["image"], c[key]) for c in containers() for key in ("model", "draft") if key in c}
    assert shown == {(image, model) for image, models in KNOWN_TO_RUN.items() for model in models}


def test_each_example_of_vllm_or_sglang_takes_tools():
    for service in (one for one in containers() if one.get("engine") in ("vllm", "sglang")):
        assert "--tool-call-parser" in service["args"]
        assert ("--enable-auto-tool-choice" in service["args"]) == (service["engine"] == "vllm")


def test_no_chat_page_keeps_an_old_key_or_makes_a_visitor_its_administrator():
    chat_pages = [app for app in containers() if "open-webui" in app["image"]]
    assert {app["env"]["ENABLE_PERSISTENT_CONFIG"] for app in chat_pages} == {"false"}
    for app in (app for app in chat_pages if app.get("listen") == "lan"):
        assert {"WEBUI_ADMIN_EMAIL", "WEBUI_ADMIN_PASSWORD"} <= app["env"].keys()


def test_the_image_of_max_has_a_compiler_before_it_imports_what_needs_one():
    text = (ROOT / "images/max/Dockerfile").read_text()
    assert text.index("gcc libc6-dev") < text.index("max._core_mojo, max._kv_cache_ops")


def test_the_default_serves_gemma_on_this_machine(examples):
    (node,) = examples.nodes().values()
    chat = node.spec.services["chat"]
    pin = node.lock.model(chat.model)
    assert (node.spec.address, chat.port, chat.bind_address) == ("@local", 30000, "127.0.0.1")
    assert (pin.commit, pin.files[0].name) == (GEMMA_COMMIT, "gemma-4-31B-it-Q4_0.gguf")


@pytest.mark.parametrize(
    "model", ["gemma-26b-a4b", "gemma-e4b", "gemma-e2b", "nemotron-3-nano", "gpt-oss-120b"]
)
def test_another_model_is_a_line_away(examples, sparkform, model):
    examples.write(examples.inventory.read_text().replace("gemma-31b", model))
    assert sparkform("check")[0] == 0


@pytest.mark.parametrize("section", PINS)
def test_the_docs_name_every_key_of_the_lock(section):
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/project/mechanisms.md").read_text()))
    assert set(section.model_fields) <= set(re.findall(r"\w+", code))


def test_the_reference_and_the_schema_are_current():
    generated = runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]()
    assert "| `ssh.user` |" in generated[ROOT / "docs/reference.md"]
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert not stale, "run `python docs/generate.py`"
