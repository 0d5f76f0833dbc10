from dataclasses import replace

import pytest

from sparkform.agent.deploy_lock import Holder, Requester, take
from sparkform.agent.records import HostRecord, Owner, change_host_record, host_record
from sparkform.agent.system import Failure
from sparkform.fleet.identity import read_identity
from sparkform.resources.machine.ownership.facts import Ownership
from sparkform.resources.machine.ownership.plan import plan, roster_of
from sparkform.spec import BadInput
from support.facts import lines_of
from support.fleets import PAIR

OURS, THEIRS = Owner("1", "me@laptop from /fleet"), Owner("2", "pat@desk from /other")
ROSTER = {"default": {"a": "a"}}


def host(owner=None, machine="one", rosters=ROSTER, peers=()):
    return Ownership(machine, HostRecord(owner=owner, rosters=rosters), True, set(peers))


@pytest.mark.parametrize(
    ("owner", "requester", "steps", "said"),
    [
        (OURS, Requester(replace(OURS, label="a clone"), rosters=ROSTER), 0, None),
        (None, Requester(OURS), 0, None),
        (None, Requester(OURS, rosters=ROSTER), 1, None),
        (None, Requester(None, rosters=ROSTER), 0, None),
        (
            THEIRS,
            Requester(OURS),
            0,
            "problem: a belongs to another fleet: it was claimed by pat@desk",
        ),
        (THEIRS, Requester(None), 0, "warning: any change will be refused"),
        (THEIRS, Requester(OURS, takes_over=True), 1, "line: take the host over from pat@desk"),
    ],
    ids=["a clone", "a plan", "adopted", "no id", "another's", "read with no id", "taken over"],
)
def test_a_host_belongs_to_one_fleet(folder, owner, requester, steps, said):
    made = plan(folder.service().nodes()["a"], {"a": host(owner)}, requester)
    texts = [f"problem: {p.cause}" for p in made.problems] + [f"line: {n}" for n in lines_of(made)]
    texts += [f"warning: {warning}" for warning in made.warnings]
    assert len(made.steps) == steps
    assert [text.startswith(said) for text in texts] == ([True] if said else [])


@pytest.mark.parametrize(
    ("owner", "requester", "after"),
    [
        (None, Requester(OURS), None),
        (None, Requester(OURS, rosters=ROSTER), OURS),
        (THEIRS, Requester(OURS, rosters=ROSTER), Failure),
        (THEIRS, Requester(), Failure),
        (THEIRS, Requester(OURS, takes_over=True), OURS),
    ],
)
def test_the_host_itself_refuses_another_fleets_writes(root, owner, requester, after):
    with change_host_record() as record:
        record.owner = owner
    if after is Failure:
        with pytest.raises(Failure, match="pat@desk"):
            take(Holder("run", "me", 1, requester))
    else:
        take(Holder("run", "me", 1, requester))
    assert host_record().owner == (owner if after is Failure else after)


@pytest.mark.parametrize(("machine", "is_refused"), [("one", True), ("another", False)])
def test_one_machine_under_two_names_is_refused(folder, machine, is_refused):
    hosts = {"a": host(), "b": host(machine=machine)}
    for node in folder.write(PAIR).nodes().values():
        causes = [problem.cause for problem in plan(node, hosts, Requester()).problems]
        assert ["are one machine" in cause for cause in causes] == ([True] if is_refused else [])


@pytest.mark.parametrize(
    ("found", "is_missed"),
    [
        ({"rosters": {"default": {"a": "a", "b": "b"}}}, True),
        ({"rosters": {"default": {"old-name": "a"}}}, False),
        ({"rosters": {"staging": {"b": "b"}}}, False),
        ({"rosters": {}, "peers": "ab"}, True),
    ],
)
def test_a_host_that_left_the_inventory_is_mentioned(folder, found, is_missed):
    warnings = plan(folder.service().nodes()["a"], {"a": host(**found)}, Requester()).warnings
    assert ["destroy --limit b" in text for text in warnings] == ([True] if is_missed else [])


def test_the_roster_has_heads_and_workers(folder):
    assert roster_of(folder.write(PAIR).load()) == {"default": {"a": "a", "b": "b"}}


def test_lock_gives_a_folder_its_id_once_and_check_gives_none(folder, sparkform):
    folder.service()
    assert sparkform("check")[0] == 0 and read_identity(folder.path) is None
    assert "Commit it" in sparkform("lock")[1]
    first, path = read_identity(folder.path), folder.path / "fleet.id"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n"))
    assert "fleet.id" not in sparkform("lock")[1] and read_identity(folder.path) == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "does not hold"), (f"<<<<<<< HEAD\n{'a' * 32}\n=======\n{'b' * 32}\n", "were merged")],
)
def test_a_damaged_id_is_refused(tmp_path, text, cause):
    (tmp_path / "fleet.id").write_text(text)
    with pytest.raises(BadInput, match=f"fleet.id:1: .*{cause}"):
        read_identity(tmp_path)
