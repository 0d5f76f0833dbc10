"""The example fleets work, and the reference is complete."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from sparkform.lock import pins
from support.fleets import GEMMA_COMMIT
from support.registry import layer

ROOT = Path(__file__).parents[2]
PINS = pins.Lock, pins.ModelPin, pins.FilePin, pins.SourcePin, pins.LinkPin, pins.GroupPin
PINS += pins.ImagePin, pins.ImageBuild, pins.DraftsPin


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
def test_the_reference_names_every_key_of_the_lock(section):
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/reference.md").read_text()))
    assert set(section.model_fields) <= set(re.findall(r"\w+", code))


def test_the_reference_and_the_schema_are_current():
    generated = runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]()
    assert "| `ssh.user` |" in generated[ROOT / "docs/reference.md"]
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert not stale, "run `python docs/generate.py`"
