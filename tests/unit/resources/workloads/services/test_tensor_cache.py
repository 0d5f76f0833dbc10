import os

import pytest

from sparkform.resources.workloads.services.host import tensors


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "rpc").mkdir()
    return tmp_path


def write(cache, tensor, length=None, was_read=False):
    """As a worker does, a while ago. With `length`, the disk took only so much."""
    path = cache / "rpc" / f"{tensors.fnv(tensor.encode()):016x}"
    path.write_text(tensor[:length])
    os.utime(path, (1000 + was_read, 1000))
    return path


def kept_at_a_start(cache):
    tensors.discard_unsealed(cache)
    return {file.read_text() for file in (cache / "rpc").iterdir()}


def test_the_hash_is_fnv_1a():
    assert tensors.fnv(b"foobar") == 0x85944171F73967E8


def test_only_files_seen_whole_outlast_their_worker(cache):
    write(cache, "first"), write(cache, "second", was_read=True)
    write(cache, "being written").touch()
    assert not tensors.seal(cache) and not tensors.seal(cache)
    write(cache, "unseen")
    (cache / "rpc/notes.txt").write_text("the owner's")
    assert kept_at_a_start(cache) == {"first", "second", "the owner's"}


@pytest.mark.parametrize("length", [0, 3])
def test_a_file_that_was_cut_goes_though_the_disk_has_room_again(cache, length):
    cut = write(cache, "tensor", length)
    write(cache, "later")
    assert not tensors.seal(cache) and not cut.exists()
    assert kept_at_a_start(cache) == {"later"}


def test_a_worker_that_has_loaded_a_cut_file_is_at_fault(cache):
    cut = write(cache, "tensor", 3, was_read=True)
    assert tensors.seal(cache) == f"it has loaded {cut}, which was damaged"


def test_a_file_that_is_cut_after_it_was_sealed_goes(cache):
    path = write(cache, "tensor")
    tensors.seal(cache)
    path.chmod(0o600)
    os.truncate(path, 3)
    assert not kept_at_a_start(cache)
