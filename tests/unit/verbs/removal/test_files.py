"""`prune` and `destroy` on real folders: whatever is the owner's stays."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import pytest

from sparkform.agent import paths
from sparkform.agent.download import File
from sparkform.agent.records import host_record
from sparkform.lock.pins import FilePin
from sparkform.resources.content.artifacts.host.fetch import HostFile, Wanted
from sparkform.resources.content.models.desired import FileSet
from sparkform.resources.content.models.host import FetchFiles
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.units.records import Record, write_record
from sparkform.verbs.removal import facts
from sparkform.verbs.removal.host.destroy import Uninstall
from sparkform.verbs.removal.plan import plan_prune, query
from support.facts import version

SHARDS = {f"m-0000{n}-of-00002.gguf": f"shard {n}".encode() for n in (1, 2)}
FIRST = next(iter(SHARDS))


def quietly(*progress):
    pass


@pytest.fixture
def store(root, monkeypatch):
    monkeypatch.setattr(facts, "running_jobs", list)
    return root / "disk/sparkform"


@pytest.fixture(params=["listed", "as released"])
def model(request, store, tmp_path):
    """The folder of a model that was fetched, and that nothing declares any more."""
    wanted = []
    for name, content in SHARDS.items():
        (source := tmp_path / name).write_bytes(content)
        file = File(name, len(content), sha256(content).hexdigest())
        wanted.append(Wanted(file, [HostFile("here", str(source))]))
    pins = tuple(FilePin(**vars(one.file)) for one in wanted)
    folder = Path(FileSet("models", "m", pins).folder(store))
    FetchFiles("", "m", store, folder, wanted).run(quietly)
    if request.param == "as released":
        (folder / paths.MANIFEST).write_text(json.dumps({"format": 1, "label": "m"}))
    return folder


def prune(fleet):
    node = fleet.nodes()["a"]
    made = plan_prune(node, STOCK_SPARK, query(node, STOCK_SPARK).run(), previous=True)
    return [line for step in made.steps for line in step.request.run(quietly)]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_its_own_files_go(folder, store, model):
    shutil.copytree(model, store / "models/backup")
    shutil.copytree(model, store / f"models/{model.name}.bak")
    shutil.copytree(model, elsewhere := store.parent / "elsewhere" / model.name)
    (store / "files").mkdir()
    (store / "files" / model.name).symlink_to(elsewhere)
    (model / "more").symlink_to(elsewhere)
    (model / "mine.gguf").write_text("a fine-tune")
    (store / "partial/notes.txt").write_text("notes")
    (store / "partial" / ("a" * 64)).write_text("half a download")
    before = files_in(store.parent)

    (left,) = prune(folder.host(""))
    gone = {str(path.relative_to(store)) for path in before.keys() - files_in(store.parent).keys()}
    own = {f"models/{model.name}/{name}" for name in (*SHARDS, paths.MANIFEST)}
    assert gone == {*own, f"partial/{'a' * 64}"} and left.endswith("mine.gguf, more")
    assert (model / "more").is_symlink() and prune(folder) == []


def test_a_file_that_was_written_over_is_no_longer_its_own(folder, model):
    (model / FIRST).write_bytes(b"tuned 1")
    prune(folder.host(""))
    assert (model / FIRST).read_bytes() == b"tuned 1"


def test_an_unused_model_goes_with_its_folder(folder, model):
    assert prune(folder.host("")) == [] and not model.exists()


@pytest.mark.parametrize("enabled", ["true", "false"])
@pytest.mark.parametrize(
    "keys",
    [
        "model: {path: %(model)s/FIRST}, memory: 9 GB",
        "model: {path: %(link)s/FIRST}, memory: 9 GB",
        "model: {path: %(link)s.gguf}, memory: 9 GB",
        "model: test/tiny-GGUF, memory: 9 GB, args: [--lora, %(link)s.gguf]",
    ],
)
def test_what_a_service_names_stays_wherever_links_lead(folder, store, model, keys, enabled):
    (link := store.parent / "link").symlink_to(model)
    link.with_suffix(".gguf").symlink_to(model / FIRST)
    service = keys.replace("FIRST", FIRST) % {"model": model, "link": link}
    prune(folder.host(f"services: {{chat: {{{service}, enabled: {enabled}}}}}"))
    assert files_in(model).keys() >= {model / name for name in SHARDS}


def test_what_a_unit_uses_stays_under_another_name_for_its_store(folder, store, model):
    (other := store.parents[1] / "data").symlink_to(store.parent)
    used = other / "sparkform/models" / model.name / FIRST
    write_record("sparkform-u.service", Record(version("u", f"--weights={used}")))
    prune(folder.host(f"storage: {other}"))
    assert used.exists()


def test_destroy_leaves_the_owners_files_among_its_own_and_says_so(store, model):
    planted = [paths.HOME / "notes", paths.STATE / "notes", paths.SECRETS / "my.key"]
    for path in planted:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    said = "\n".join(Uninstall([store], models=True).run())
    assert all(path.exists() and path.name in said for path in planted) and not host_record().stores
