"""The docs' examples work. tests/lab/test_first_hour.py runs those that are deploys.

A YAML example is an inventory, a host's keys or a service's keys, beside the repository's
group_data/. Its first line may say otherwise: `# .github/...`, `# recipes/...` or `# refused`.
"""

import re
import shlex
import shutil
from textwrap import indent

import pytest
import yaml

from sparkform.cli.main import parser
from sparkform.spec import Host
from support.gguf_models import TINY, write_shards
from support.pages import PAGES, ROOT, examples
from support.registry import layer

FLEETS = [e for e in examples("yaml") if not e.text.startswith(("# .github/", "# recipes/"))]
RECIPES = [e for e in examples("yaml") if e.text.startswith("# recipes/")]
COMMAND = re.compile(r"^(?:\$ )?(?:\w+=\S+ )*sparkform ([^#>|&[\\\n]*)", re.MULTILINE)


def as_inventory(text):
    keys = yaml.safe_load(text).keys()
    if "hosts" in keys:
        return text
    if not keys <= Host.model_fields.keys():
        model = "" if "model" in keys else "model: gemma-e2b\n"
        text = f"services:\n  chat:\n{indent(model + text, '    ')}"
    return f"hosts:\n  spark:\n{indent(text, '    ')}"


@pytest.mark.parametrize("example", FLEETS, ids=str)
def test_a_yaml_example_passes_check(folder, request, sparkform, example):
    shutil.copytree(ROOT / "group_data", folder.path / "group_data")
    text = as_inventory(example.text)
    for image in set(re.findall(r"image: ([^\s,}]+/[^\s,}]+)", text)):
        registry = request.getfixturevalue("registry")
        registry.publish(image, [layer({})])
        text = text.replace(image, f"{registry.name}/{image}")
    for name in re.findall(r" (\w+/[\w.-]+\.(?:gguf|jinja|yml|tiktoken|tar\.gz))", text):
        (path := folder.path / name).parent.mkdir(exist_ok=True)
        if path.suffix == ".gguf":
            write_shards(path, TINY, 1)[0].rename(path)
        else:
            path.write_text("any content")
    folder.write(text)
    status, _, errors = sparkform("check")
    assert status == (2 if example.text.startswith("# refused") else 0), errors


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_recipe_becomes_the_example_after_it(folder, sparkform, recipe):
    path = folder.path / recipe.text.split()[1].rpartition("/")[2]
    path.write_text(recipe.text)
    shown = examples("yaml")[examples("yaml").index(recipe) + 1]
    assert sparkform("import", str(path))[1] == shown.text


def test_every_command_that_is_shown_parses():
    shown = [e.text for language in ("sh", "console", "yaml") for e in examples(language)]
    commands = {command for text in shown for command in COMMAND.findall(text)}
    assert len(commands) > 10
    for command in commands:
        assert parser().parse_args(shlex.split(command)).verb


def test_every_python_example_compiles():
    assert [compile(example.text, str(example), "exec") for example in examples("python")]


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
