"""A key with no value removes what a group gave, and `check` says so."""

import json

import pytest

GROUP = """
packages: []
ssh: {user: nvidia}
services:
  chat: {model: test/tiny-GGUF, api_key: {env: KEY}, args: [--temp, 1]}
"""


@pytest.mark.parametrize(
    ("keys", "removed"),
    [
        ("services: ", "chat"),
        ("services: {chat: }", "chat"),
        ("services: {chat: {api_key: }}", "api_key"),
        ("services: {chat: {args: }}", "args"),
        ("ssh: ", "user"),
        ("services: null", None),
        ("services: {chat: ~}", None),
        ("services: {}", None),
        ("packages: , storage: ", None),
    ],
)
def test_only_a_bare_key_that_removes_something_is_warned_of(folder, keys, removed):
    warnings = folder.write(f"hosts:\n  a: {{{keys}}}\n  b:", all=GROUP).load().warnings
    words = f"removes `{removed}`, from group_data/all.yaml"
    assert [words in warning for warning in warnings["a"]] == ([True] if removed else [])
    assert warnings["b"] == []


def test_a_group_is_warned_of_unless_the_host_gives_it_back(folder):
    inventory = "hosts: {a: {groups: [g]}, b: {groups: [g], ssh: {user: me}}}"
    warnings = folder.write(inventory, all=GROUP, g="ssh:").load().warnings
    assert ([w.split(": ")[0] for w in warnings["a"]], warnings["b"]) == (
        ["group_data/g.yaml:1"],
        [],
    )


def test_check_shows_the_warning_and_the_meaning_stays(folder, sparkform):
    folder.write("hosts:\n  a:\n    services:\n      # x: {}\n", all=GROUP)
    warning = (
        "warning: inventories/default.yaml:3: hosts.a.services: has no value, so it removes `chat`,"
        " from group_data/all.yaml. To keep that, delete the key; to silence this, write"
        " `services: null`"
    )
    status, output, _ = sparkform("check")
    assert status == 0 and f"no services {warning}" in " ".join(output.split())
    assert json.loads(sparkform("check", "--json")[1])["hosts"]["a"]["notes"] == [warning]
