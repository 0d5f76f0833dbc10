"""Any file gives a block that the spec accepts, or a refusal."""

import re
import shlex
import subprocess

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sparkform.recipes import import_recipe
from sparkform.recipes.recipe import Fields
from sparkform.recipes.shell import split_command
from sparkform.recipes.template import Template
from sparkform.spec import BadInput, Service
from sparkform.spec.document import read_document
from sparkform.spec.problems import Invalid

BASE = {"model": "acme/owl", "container": "acme/serve:7", "command": "vllm serve {model}"}
PROGRAMS = "vllm serve {model}", "sglang serve --model {model}", "max serve", "llama-server", "x"
WORDS = (
    "--port --host -tp --max-model-len --gpu-memory-utilization --speculative-config --api-key "
    "--served-model-name --seed --seed= -c -ngl -hff 0 2 0.5 8000 1e9 ² {a} {model} {{ }} '{}' '' "
    """'{"model":"a/b","revision":[]}' \\ # a/b null"""
)
texts = st.text(st.characters(codec="utf-8"), max_size=8)
commands = st.builds(
    lambda program, words: " ".join([program, *words]),
    st.sampled_from(PROGRAMS),
    st.lists(st.sampled_from(WORDS.split()), max_size=5),
)
values = st.recursive(
    st.none() | texts | st.sampled_from(WORDS.split()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a") | texts, inner),
    max_leaves=3,
)
keys = st.dictionaries(st.sampled_from([*Fields.model_fields, "include"]), values, max_size=2)
recipes = st.builds(lambda command, extra: BASE | {"command": command} | extra, commands, keys)


@pytest.fixture(scope="module")
def service_from(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "owl.yaml"

    def run(content):
        path.write_bytes(content)
        path.write_text(import_recipe(path))
        return Service.model_validate(read_document(path, "", []).plain()["services"]["owl"])

    return run


@settings(max_examples=120)
@given(recipes.map(lambda recipe: yaml.safe_dump(recipe).encode()) | st.binary(max_size=30))
def test_a_file_is_imported_or_refused(service_from, content):
    try:
        assert service_from(content).model.repo
    except BadInput as error:
        assert error.problems
        assert all(p.place.file.endswith(".yaml") and p.cause and p.fix for p in error.problems)


@given(st.text("ab '\"\\\n\t#:,[]*&!-é\u2028", max_size=12))
def test_a_word_survives_both_languages(service_from, word):
    # Blanks between a backslash and the line's end are removed, even in quotes, as by sparkrun.
    assume(not re.search(r"\\[ \t]+\n", word))
    command = f"vllm serve acme/owl --note {shlex.quote(f'x{word}x')}"
    recipe = yaml.safe_dump(BASE | {"command": command, "env": {"NOTE": word}})
    service = service_from(recipe.encode())
    assert (service.args, service.env) == (("--note", f"x{word}x"), {"NOTE": word})


@given(st.lists(st.sampled_from(["a", " ", "'", '"', "\\a", "\\\\", '\\"', "\\\n", "#", "''"])))
def test_words_are_split_as_bash_splits_them(pieces):
    text = f"a {''.join(pieces)}"
    bash = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {text}\n"], capture_output=True, text=True
    )
    try:
        assert split_command(text) == bash.stdout.split("\0")[:-1]
    except Invalid as error:
        assert bash.returncode or "more than one" in error.cause


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ('{"a":{"b":{port}}}', '{"a":{"b":80}}'),
        ('{{"a":{{"b":{port}}}}}', '{"a":{"b":80}}'),
        ("{{port}}", "{port}"),
        ("{url}", "http://owl:80"),
        ('{"a": 1} {}', '{"a": 1} {}'),
    ],
)
def test_braces(text, filled):
    assert Template({"port": "80", "url": "http://owl:{port}"}).fill(text) == filled
