import pytest

from sparkform.fleet.ports import adopt_first_port
from sparkform.lock.file import write_lock
from support.fleets import TINY

OTHER = "model: test/encoder-GGUF, task: embed"


def declare(folder, host="", **services):
    entries = (
        f"{n}: {{{k if 'model' in k else f'model: {TINY}, {k}'}}}" for n, k in services.items()
    )
    return folder.host(f"services: {{{', '.join(entries)}}}, {host}")


def ports(folder, **services):
    node = declare(folder, **services).nodes()["a"]
    write_lock(folder.inventory, node.lock)
    assert folder.pin(locked=True) == node.lock
    assert [m.port for m in node.members] == [s.port for s in node.spec.enabled_services.values()]
    return {member.name: member.port - 30000 for member in node.members}


@pytest.mark.parametrize(
    ("services", "expected"),
    [
        ({"z": "", "b": "", "c": ""}, {"z": 0, "b": 1, "c": 2}),
        ({"a": "", "b": "port: 30000"}, {"a": 1, "b": 0}),
        ({"a": "", "b": "port: 30001", "c": ""}, {"a": 0, "b": 1, "c": 2}),
        ({"a": "", "b": "port: 30000, enabled: false"}, {"a": 0}),
        ({"a": "", "host": "gateway: {port: 30000}"}, {"a": 2}),
    ],
)
def test_ports_are_given_in_order(folder, services, expected):
    assert ports(folder, **services) == expected


def test_a_lone_one_needs_no_entry_and_keeps_its_port_beside_a_new_one(folder):
    assert ports(folder, old="") == {"old": 0} and "ports" not in folder.lock_file.read_text()
    assert ports(folder, new=OTHER, old="") == {"new": 1, "old": 0}


def test_a_port_outlasts_its_neighbours_and_being_parked(folder):
    ports(folder, a="", b="", c="")
    assert ports(folder, c="", b="enabled: false", d="", e="") == {"c": 2, "d": 0, "e": 3}
    assert ports(folder, b="") == {"b": 1}
    assert "sparkform lock" in declare(folder, b="", f="").problem(locked=True).fix


@pytest.mark.parametrize(
    ("in_use", "first"),
    [({"b": 30000}, "b"), ({}, "a"), ({"a": 30000}, "a"), ({"b": 30000, "a": 30007}, "a")],
)
def test_the_host_shows_which_had_30000(folder, in_use, first):
    lock = adopt_first_port(declare(folder, a="", b="").load(), folder.pin(), "a", in_use)
    assert sorted(lock.ports, key=lambda key: lock.ports[key].port)[0] == f"a/{first}"
