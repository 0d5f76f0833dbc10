from pathlib import Path

import pytest

from sparkform.agent.mounts import absent_mounts
from sparkform.resources.content.models.facts import ReadStore


@pytest.mark.parametrize(
    ("storage", "target", "is_missed"),
    [
        ("/nowhere/models", "/nowhere", True),
        ("/nowhere", "/nowhere/sparkform", True),
        ("/nowhere/données", "/nowhere/données", True),
        ("/nowhere2", "/nowhere", False),
        ("/proc/models", "/proc", False),
        ("/proc/models", "/proc/", False),
    ],
)
def test_a_store_under_an_unmounted_disk_is_noticed(storage, target, is_missed):
    entries = "/dev/a / ext4", "half-a-line", "/dev/b none swap", f"/dev/c {target} ext4"
    fstab, mounted = "\n".join(entries), "/dev/a / ext4 rw 0 0\nproc /proc proc rw 0 0\n"
    found = absent_mounts(Path(storage, "sparkform"), fstab, mounted)
    assert found == ([target] if is_missed else [])


def test_a_store_that_cannot_be_read_is_not_an_empty_one(tmp_path):
    query = ReadStore(str(tmp_path), [], [])
    assert query.run().sizes == {}
    (tmp_path / "sparkform").write_text("not a folder")
    with pytest.raises(NotADirectoryError):
        query.run()


@pytest.mark.parametrize("target", ["disk", "disk/not/there"])
def test_a_link_into_an_unmounted_disk_is_followed(tmp_path, target):
    (tmp_path / "disk").mkdir()
    (tmp_path / "data").symlink_to(target)
    fstab = f"/dev/c {tmp_path}/disk ext4 nofail"
    assert absent_mounts(tmp_path / "data/sparkform", fstab, "") == [f"{tmp_path}/disk"]
    assert absent_mounts(tmp_path / "data/sparkform", fstab, fstab) == []


def test_a_link_that_leads_nowhere_is_no_place_for_a_store(tmp_path):
    (tmp_path / "data").symlink_to("gone")
    assert ReadStore(f"{tmp_path}/data", [], []).run().unmounted == [f"{tmp_path}/gone"]
