"""What a page or a merge did to a file is named, and prose is left alone."""

import pytest

from sparkform.spec import BadInput

EN, EM, MINUS = "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"
CONTAINER = "engine: container, image: v, memory: 0.4"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("args: [“--temp”, 0.7]", "curly quote"),
        ("args: ['“--temp”', 0.7]", "curly quote"),
        ("args: [--temp, “0.7”]", "curly quote"),
        ("args: [--jinja, “--temp 0.7”]", "curly quote"),
        ("args: “--temp 0.7”", "curly quote"),
        ("args: --system-prompt “Be brief”", "curly quote"),
        ("args: [--chat-template-kwargs, '{“a”: 1}']", "curly quote"),
        (f"args: [{EN}ctx-size, 9]", "en dash"),
        (f"args: [--jinja, {EM}temp, 9]", "em dash"),
        (f"args: [--top{EN}k, 9]", "en dash"),
        (f"args: --temp 1 {EN}top-k 9", "en dash"),
        (f"args: {EN} --jinja", "en dash"),
        (f"args: [--seed, {MINUS}1]", "minus sign"),
        (f"args: --seed {MINUS}1", "minus sign"),
        ("args: [\u200b--temp, 1]", "zero width space"),
        ("args: --temp\xa01", "no-break space"),
        (f"engine: vllm, image: v, memory: 0.4, args: [--seed={MINUS}1]", "minus sign"),
        (f"{CONTAINER}, command: [serve, {EN}port, '{{port}}']", "en dash"),
        ("alias: “chat”", "curly quote"),
        ("env: {A: on\ufeff}", "zero width no-break space"),
        ("“slots”: 1", "curly quote"),
        (f"draft: org/a{EN}b", "en dash"),
    ],
)
def test_a_paste_fault_is_named(folder, keys, words):
    with pytest.raises(BadInput, match=rf"^inventories/default.yaml:2: .*pasted {words}"):
        folder.service(keys).load()


@pytest.mark.parametrize(
    "value",
    [f"Réponds “oui” {EM} toujours", f"{EM}be brief", f"{EM}END", EM, "“", "“Bob”", "👩\u200d🚀"],
)
def test_prose_is_a_value(folder, value):
    for args in f"[-r, '{value}']", f"\"-r '{value}'\"":
        service = folder.service(f"args: {args}, alias: '{value}'").load().hosts["a"].services
        assert (service["chat"].args, service["chat"].alias) == (("-r", value), value)


def test_variables_hold_anything(folder):
    assert folder.host("vars: {a: “b”}").load().hosts["a"].vars == {"a": "“b”"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "lines",
    [
        ["<<<<<<< HEAD", "storage: /a", "=======", "storage: /b", ">>>>>>> other"],
        [">>>>>>> 1a2b3c4 (fix: a subject that makes this line a key)"],
    ],
)
def test_conflict_markers_are_named(folder, lines, newline):
    folder.write("hosts: {a: }", all=newline.join(["packages: [jq]", *lines, ""]).encode())
    with pytest.raises(BadInput, match=r"^group_data/all.yaml:2: has git conflict markers"):
        folder.load()
