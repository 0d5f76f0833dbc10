"""What a version on trial does to its data is taken back, however the trial ends."""

import shutil
from types import SimpleNamespace

import pytest

from sparkform.agent import paths
from sparkform.resources.units.host import data
from support.facts import version


@pytest.fixture
def old(root):
    old = version(data={"/data": str(root / "store/volumes/app/data")})
    write(old, "precious")
    boot_into(old)
    return old


def write(one, text):
    (folder := data.Path(one.data["/data"])).mkdir(parents=True, exist_ok=True)
    (folder / "file").write_text(text)


def read(one):
    return data.Path(one.data["/data"], "file").read_text()


def boot_into(one):
    paths.UNITS.mkdir(parents=True, exist_ok=True)
    (paths.UNITS / one.unit).write_text(one.text)


def try_out(old, program="/new", folder=None):
    new = version(program=program, data={"/data": folder} if folder else old.data)
    data.set_aside(new, old, print)
    assert read(new) == "precious"
    write(new, "migrated")
    return new


def test_a_restart_of_the_trial_keeps_its_work_and_the_old_version_does_not(old):
    new = try_out(old)
    data.put_back(new, is_starting=True)
    assert read(new) == "migrated"
    data.put_back(old, is_starting=True)
    assert read(old) == "precious"


def test_a_second_trial_starts_from_the_data_before_the_first(old):
    try_out(old)
    data.put_back(try_out(old, "/newer"))
    assert read(old) == "precious"


def test_a_copy_that_outlasts_a_kept_trial_is_never_put_back(old):
    boot_into(new := try_out(old))
    data.put_back(new, is_starting=True)
    data.set_aside(old, new, print)
    data.put_back(old)
    assert read(new) == "migrated"


def test_a_way_back_that_was_cut_short_is_finished(old):
    try_out(old)
    shutil.rmtree(old.data["/data"])
    data.put_back(old, is_starting=True)
    assert read(old) == "precious"


@pytest.mark.parametrize("place", ["store/volumes/app/db", "moved/volumes/app/data"])
def test_a_folder_that_moves_is_copied_and_copied_again_after_a_failure(old, root, place):
    data.put_back(try_out(old, folder=str(root / place)))
    assert not (root / place).exists()
    boot_into(new := try_out(old, folder=str(root / place)))
    data.drop_copies(new)
    data.put_back(new, is_starting=True)
    assert (read(old), read(new)) == ("precious", "migrated")


def test_room_is_needed_only_for_another_version(old, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**20))
    assert data.lack_of_room(old, old) is None
    assert "has 1 MiB" in data.lack_of_room(version(program="/new", data=old.data), old)
