"""A key with no value may not remove what a group gave."""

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
def test_only_a_bare_key_that_removes_something_is_refused(folder, keys, removed):
    problems = folder.write(f"hosts:\n  a: {{{keys}}}\n  b:", all=GROUP).problems()
    words = f"would remove `{removed}`, from group_data/all.yaml"
    assert [words in problem.cause for problem in problems] == ([True] if removed else [])


def test_a_group_is_refused_unless_the_host_gives_it_back(folder):
    folder.write("hosts: {a: {groups: [g]}}", all=GROUP, g="ssh:")
    assert str(folder.problem().place) == "group_data/g.yaml:1: ssh"
    assert not folder.write("hosts: {a: {groups: [g], ssh: {user: me}}}").problems()


def test_check_names_the_line_and_both_ways_out(folder, sparkform):
    folder.write("hosts:\n  a:\n    services:\n      # x: {}\n", all=GROUP)
    status, _, errors = sparkform("check")
    assert status == 2 and " ".join(errors.split()) == (
        "inventories/default.yaml:3: hosts.a.services: has no value, so it would remove `chat`, "
        "from group_data/all.yaml fix: to keep that, delete the key; to remove it, write "
        "`services: null`"
    )
