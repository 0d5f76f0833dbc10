"""`engine: container` with `workers`."""

import pytest

from support.fleets import command_of, stock_version

SERVE = "serve --host {host} --port {port}"
RANKED = f"{SERVE} --rank {{rank}} --master {{head}}:{{group_port}}"
FLEET = """\
links: [{hosts: [a, b, c]}]
hosts:
  a:
  c:
  b:
    services:
      big:
        image: mine
        memory: 0.4
"""


def group(folder, **keys):
    """`model` is on line 11, `workers` on 12, `command` on 13, and any other key follows."""
    usual = {"engine": "container", "model": "google/gemma-4-E4B-it", "workers": "[c, a]"}
    keys = usual | {"command": RANKED} | keys
    return folder.write(FLEET + "".join(f"        {k}: {v}\n" for k, v in keys.items()))


def members(folder, **keys):
    nodes = group(folder, **keys).nodes()
    return [nodes[name].members[0] for name in "bca"]


def test_each_rank_is_told_its_place_and_only_the_head_faces_clients(folder):
    keys = {"listen": "lan", "port": 8000, "api_key": "{env: K}"}
    ranks = members(folder, args="--tp={ranks} --key {api_key_file}", **keys)
    master = "--master 192.168.100.11:50052 --tp=3"
    assert [" ".join(command_of(member).argv) for member in ranks] == [
        f"serve --host 0.0.0.0 --port 8000 --rank 0 {master} --key /sparkform/secrets/api-key",
        f"serve --host 127.0.0.1 --port 50052 --rank 1 {master} --key /dev/null",
        f"serve --host 127.0.0.1 --port 50052 --rank 2 {master} --key /dev/null",
    ]


def test_variables_can_say_it_all_and_other_braces_stay(folder):
    env = '{R: "{rank}", AT: "{head}:{group_port}", OWN: "{rank_address}", T: "{x}-{rank}"}'
    words = stock_version(members(folder, command=SERVE, env=env)[2]).text.replace('"', "").split()
    assert {"R=2", "AT=192.168.100.11:50052", "OWN=192.168.100.10", "T={x}-2"} <= set(words)


def test_a_shell_keeps_its_own_variables(folder):
    script = f"rank={{rank}}; exec {RANKED} --log ${{rank}}"
    argv = command_of(members(folder, command=f"[sh, -c, '{script}']")[1]).argv
    assert argv[2].startswith("rank=1; ") and argv[2].endswith("--log ${rank}")


def test_its_ranks_get_what_those_of_vllm_get(folder):
    def around_the_engine(member):
        lines = stock_version(member).text.replace(" \\\n    ", " ").splitlines()
        return [line.partition(" --env ")[0] for line in lines]

    unknown, known = members(folder), members(folder, engine="vllm", command="[]")
    assert list(map(around_the_engine, unknown)) == list(map(around_the_engine, known))


@pytest.mark.parametrize(
    "keys, line, words",
    [
        ({"command": RANKED.replace("{rank}", "0")}, 13, "pass it {rank}"),
        ({"command": RANKED.replace("group_port", "group-port")}, 13, "write `{group_port}`"),
        ({"command": RANKED.replace("{head}", "b")}, 13, "pass it {head}"),
        ({"command": RANKED.replace("{group_port}", "29500")}, 13, "pass it {group_port}"),
        ({"args": "--tp={world_size}"}, 14, "`args` takes {rank}, {ranks}, {head}"),
        ({"env": '{PORT: "{port}"}'}, 14, "`env` takes {rank}"),
        ({"env": "{RANK: {rank}}"}, 14, 'write "{rank}"'),
        ({"args": "[--tp, {ranks}]"}, 14, 'write "{ranks}"'),
        ({"workers": "[]"}, 13, "add `workers`"),
        ({"workers": "[]", "command": SERVE, "env": '{R: "{rank}"}'}, 14, "add `workers`"),
        ({"workers": "[z]"}, 12, "z"),
        ({"parallel": "pipeline"}, 14, "does not apply"),
        ({"model": "{path: /models/big}"}, 11, "cannot be brought to the others"),
    ],
)
def test_a_bad_value_has_its_line_and_a_fix(folder, keys, line, words):
    problem = group(folder, **keys).problem()
    assert problem.place.line == line and words in str(problem)


def test_one_host_keeps_the_text_that_only_looks_like_a_placeholder(folder):
    keys = {"workers": "[]", "command": f"{SERVE} --log {{rank}}:{{text}} {{other}}"}
    (alone,) = group(folder, **keys).nodes()["b"].members
    assert command_of(alone).argv[-2:] == ["{rank}:{text}", "{other}"]
