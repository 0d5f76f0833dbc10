import shutil
from dataclasses import replace

import pytest

from sparkform.agent.deploy_lock import Holder, Requester, take
from sparkform.agent.records import Applied, HostRecord, Owner, host_record
from sparkform.agent.system import Failure
from sparkform.fleet.checkout import this_run
from sparkform.resources.machine.ownership.history import conflicts
from support.checkouts import clone, commit, git

INVENTORY = "inventories/default.yaml"


@pytest.fixture
def ours(tmp_path):
    (tmp_path / "inventories").mkdir()
    edit(tmp_path, "first")
    commit(tmp_path, "2020-01-01")
    return tmp_path


def edit(folder, text):
    (folder / INVENTORY).write_text(f"{text}\n")


def applied(folder):
    return HostRecord(applied=this_run(folder / INVENTORY, "run"))


def refusal(folder, record):
    found = conflicts(folder, applied(folder).applied, {"a": record}, Requester())
    return " ".join(error.cause for _, error in found)


@pytest.mark.parametrize("options", [(), ("--depth=1",)], ids=["whole", "shallow"])
def test_a_clone_passes_unless_it_is_older_than_what_was_applied(ours, options):
    older = clone(ours, "older", *options)
    edit(ours, "second")
    commit(ours, "2020-01-02")
    record, same = applied(ours), clone(ours, "same", *options)
    commit(ours, "2020-01-03")
    assert "which this checkout lacks" in refusal(older, record)
    assert refusal(same, record) == refusal(clone(ours, "newer", *options), record) == ""


def test_a_commit_that_was_only_fetched_is_lacking_and_one_that_was_rebased_is_not(ours):
    other = clone(ours, "other")
    (other / "deploy.py").write_text("theirs")
    commit(other, "2020-01-05")
    edit(ours, "second")
    commit(ours, "2020-01-02")
    record = applied(ours)
    git(other, "fetch")
    assert "lacks" in refusal(other, record)
    git(ours, "pull", "--rebase", other, "main")
    assert refusal(ours, record) == ""


def test_uncommitted_edits_are_lacking_until_they_are_pulled(ours):
    other = clone(ours, "other")
    edit(ours, "second")
    record = applied(ours)
    assert f"uncommitted edits to {INVENTORY}" in refusal(other, record)
    commit(ours)
    edit(ours, "third")
    assert refusal(ours, record) == ""
    commit(ours)
    git(other, "pull")
    assert refusal(other, record) == refusal(clone(ours, "ci", "--depth=1"), record) == ""


def test_a_folder_that_git_does_not_track_has_no_commit_to_compare(ours):
    shutil.copytree(ours / "inventories", (copy := ours / "copy") / "inventories")
    assert applied(copy).applied.commit == ""
    assert refusal(copy, applied(ours)) == refusal(ours, applied(copy)) == ""


@pytest.mark.parametrize(
    ("record", "is_refused"),
    [
        (HostRecord(rosters={"team": {}}), True),
        (HostRecord(rosters={"team": {}, "default": {}}), False),
        (HostRecord(rosters={"team": {}}, owner=Owner("1", "another fleet")), False),
        (HostRecord(), False),
    ],
)
def test_a_host_of_the_last_release_knows_its_inventory(ours, record, is_refused):
    assert ("from the inventory `team`" in refusal(ours, record)) == is_refused


def test_a_full_disk_puts_off_the_record_and_not_the_run(root, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    holder = Holder("run", "me", 1, Requester(applied=Applied("1", "me", "today", "default", "")))
    with monkeypatch.context() as patch:
        patch.setattr("sparkform.agent.records.write_state", full)
        take(holder)
    assert host_record().applied is None
    take(holder)
    assert host_record().applied.by == "me"


def test_the_host_refuses_a_run_that_read_it_before_another_changed_it(root):
    first = Applied("1", "pat@desk", "today", "default", "theirs")
    take(Holder("run", "pat", 1, Requester(applied=first)))
    second = Requester(applied=replace(first, run="2", by="me@laptop"))
    with pytest.raises(Failure, match="pat@desk has changed it"):
        take(Holder("run", "me", 1, second))
    take(Holder("run", "me", 1, replace(second, follows={"1"})))
    assert host_record().applied.by == "me@laptop"
