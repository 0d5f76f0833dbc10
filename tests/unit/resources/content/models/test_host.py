"""What is in a model's place, and is not the lock's file, is never lost."""

from hashlib import sha256

import pytest

from sparkform.agent.download import File
from sparkform.agent.manifests import read_manifest
from sparkform.agent.system import Failure
from sparkform.resources.content.artifacts.host.fetch import HostFile, Wanted
from sparkform.resources.content.models.host import FetchFiles, Rehash

FILE = File("model.gguf", 7, sha256(b"weights").hexdigest())


def quiet(*progress):
    pass


@pytest.fixture
def fetch(root, tmp_path):
    (tmp_path / "origin").write_text("weights")
    wanted = Wanted(FILE, [HostFile("a cache", str(tmp_path / "origin"))])
    job = FetchFiles("job", "model", tmp_path / "store", tmp_path / "store/model", [wanted])
    assert job.run(quiet) == []
    return job


def test_each_fine_tune_is_kept_under_a_name_that_no_manifest_lists(fetch):
    for number, tuned in enumerate(["a longer fine-tune", "as long"], 1):
        (fetch.folder / FILE.name).write_text(tuned)
        Rehash("job", "hash", [(fetch.folder, "model", FILE)]).run(quiet)
        (line,) = fetch.run(quiet)
        assert line.endswith(f"is kept as {fetch.folder}/model.gguf.set-aside-{number}")
    assert fetch.run(quiet) == []
    found = [file.read_text() for file in sorted(fetch.folder.glob("model*"))]
    assert found == ["weights", "a longer fine-tune", "as long"]
    assert list(read_manifest(fetch.folder).files) == [FILE.name]


def test_it_stays_in_place_while_the_locks_file_cannot_be_had(fetch, tmp_path):
    (fetch.folder / FILE.name).write_text("a fine-tune")
    (tmp_path / "origin").write_text("damaged")
    with pytest.raises(Failure):
        fetch.run(quiet)
    assert (fetch.folder / FILE.name).read_text() == "a fine-tune"
