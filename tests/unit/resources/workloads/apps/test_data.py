"""An app starts on the data that it last wrote, and no folder that it ran on is deleted."""

import shutil
from types import SimpleNamespace

import pytest

from sparkform.resources.units.host import data, ledger
from sparkform.resources.units.host.starts import read_start
from support.app_host import Declared

NOTES, BAD = Declared(), Declared(image="notes:bad")
UNIT = "sparkform-notes.service"


def converge(host, *edits):
    """Users write a note after each."""
    for declared in edits:
        run = host.apply(declared)
        assert not run.refusals
        host.write()
    return run


def has_every_note(host, declared):
    folder = host.folder(declared)
    return host.serving() == [folder] and host.read(folder) == host.notes


def beside(host, pattern, declared=NOTES):
    return sorted(host.folder(declared).parent.glob(pattern))


@pytest.mark.parametrize("edit", [{"name": "wiki"}, {"storage": "disk"}, {"volume": "db"}])
def test_a_revert_returns_with_the_newest_data(host, edit):
    converge(host, NOTES, NOTES._replace(**edit), NOTES)
    assert has_every_note(host, NOTES) and len(host.notes) == 3
    (outdated,) = beside(host, "data@set-aside-*")
    assert host.read(outdated) == host.notes[:1]


def test_a_rename_holds_though_a_service_beside_it_fails(host):
    wiki = Declared(name="wiki", beside="/bad")
    run = converge(host, Declared(beside="/old"), wiki)
    assert run.outcomes["sparkform-chat.service"].error and has_every_note(host, wiki)
    converge(host, wiki._replace(beside="/old"))
    host.reboot()
    assert has_every_note(host, wiki)


def test_an_upgrade_that_cannot_be_recorded_goes_back_at_once(host):
    converge(host, NOTES)
    host.fails = lambda step: step.startswith("write /etc")
    assert converge(host, Declared(image="notes:2")).outcomes[UNIT].restored
    host.fails = lambda step: False
    host.reboot()
    assert has_every_note(host, NOTES) and len(host.notes) == 2


def test_users_do_not_reach_a_trial_and_its_folder_is_named(host):
    def look(step):
        serving = (folder / "schema" for folder in host.serving())
        images.update(path.read_text() for path in serving)
        return False

    converge(host, NOTES)
    images, host.fails = set(), look
    outcome = converge(host, BAD).outcomes[UNIT]
    assert len(images) == 1 and outcome.restored and has_every_note(host, NOTES)
    assert outcome.set_aside == list(map(str, beside(host, "data@set-aside-*"))) != []


def test_the_owner_is_asked_before_too_many_folders_are_set_aside(host):
    converge(host, NOTES, *[BAD] * data.MOST_SET_ASIDE)
    (refusal,) = host.apply(BAD).refusals
    aside = beside(host, "data@set-aside-*")
    assert "5 folders are set aside" in refusal and len(aside) == 5
    assert not host.apply(NOTES).refusals
    assert set(map(str, aside)) <= set(host.prune())
    converge(host, BAD)
    assert has_every_note(host, NOTES)


def test_an_app_waits_for_its_disk(host):
    converge(host, on_disk := Declared(storage="disk"))
    host.reboot(with_disk=False)
    assert not host.serving() and not list(host.disk.iterdir())
    assert "is not mounted" in data.lack_of_data(host.facts().records[UNIT].current)
    for declared in (on_disk, NOTES):
        assert "the data of notes is away" in host.apply(declared).refusals[0]
    host.mount()
    host.watch()
    assert has_every_note(host, on_disk) and read_start(UNIT).stage == "ready"


def test_one_copy_from_before_the_last_upgrade_outlasts_other_changes(host):
    second, third = Declared(image="notes:2"), Declared(image="notes:3")
    converge(host, NOTES, second, second._replace(setting=1))
    (before,) = beside(host, "data@*")
    assert before.name == "data@before-upgrade" and host.read(before) == host.notes[:1]
    converge(host, third)
    assert beside(host, "data@*") == [before] and host.read(before) == host.notes[:3]


def test_going_back_to_that_copy_as_the_docs_say(host):
    converge(host, NOTES, Declared(image="notes:2"))
    host.pause(True)
    host.apply(Declared(image="notes:2"))
    (live := host.folder(NOTES)).rename(live.with_name("data@set-aside-1"))
    live.with_name("data@before-upgrade").rename(live)
    host.pause(False)
    assert not host.apply(NOTES).refusals
    assert host.serving() == [live] and host.read(live) == host.notes[:1]


def test_a_host_with_no_ledger_goes_by_its_units(host):
    converge(host, NOTES)
    ledger.delete_state(ledger.LEDGER)
    converge(host, wiki := Declared(name="wiki"), NOTES, wiki)
    assert has_every_note(host, wiki)


def test_an_app_that_left_long_ago_is_not_taken_for_a_new_one(host):
    converge(host, NOTES, Declared(name=""))
    (refusal,) = host.apply(wiki := Declared(name="wiki")).refusals
    assert all(str(host.folder(one)) in refusal for one in (NOTES, wiki))
    assert "--accept-data wiki" in refusal and not host.apply(wiki, ["wiki"]).refusals
    assert host.serving() == [host.folder(wiki)] and host.read(host.folder(NOTES)) == host.notes


def test_room_is_needed_only_for_another_version(host, monkeypatch):
    converge(host, NOTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**20))
    host.processes.clear()
    converge(host, NOTES)
    assert "has 1 MiB" in host.apply(Declared(image="notes:2")).refusals[0]
