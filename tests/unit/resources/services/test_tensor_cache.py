import os
import shutil
from types import SimpleNamespace

import pytest

from sparkform.resources.services.host import tensors


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "rpc").mkdir()
    return tmp_path


def write(cache, **times):
    for name, time in times.items():
        (path := cache / "rpc" / name.encode().hex().zfill(16)).write_text(name)
        os.utime(path, (time, time))


def kept_at_a_start(cache):
    tensors.discard_unsealed(cache)
    return {file.read_text() for file in (cache / "rpc").iterdir()}


def test_only_files_seen_finished_outlast_their_worker(cache):
    write(cache, first=1, second=2, latest=3, as_late=3)
    tensors.seal(cache)
    tensors.seal(cache)
    write(cache, unseen=4)
    (cache / "rpc/notes.txt").write_text("the owner's")
    assert kept_at_a_start(cache) == {"first", "second", "the owner's"}


def test_files_written_to_a_full_disk_go_even_if_room_is_made_later(cache, monkeypatch):
    write(cache, whole=1, cut=2)
    tensors.seal(cache)
    write(cache, empty=3)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
        tensors.seal(cache)
    write(cache, later=4, latest=5)
    tensors.seal(cache)
    assert kept_at_a_start(cache) == {"whole", "later"}
