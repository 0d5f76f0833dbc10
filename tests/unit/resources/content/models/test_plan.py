from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from sparkform.resources.content.artifacts.plan import Supplier
from sparkform.resources.content.models.desired import wanted_sets
from sparkform.resources.content.models.facts import FoundFile
from sparkform.resources.content.models.plan import damage, plan, plan_rehash
from support.facts import EMPTY_STORE

STORE = PurePosixPath("/store")
PEER = Supplier("b", ["10.0.0.2"], 1, "key")
CACHE, HUB = "the Hugging Face cache", "127.0.0.1"


def store_with(node, sizes=(), is_cached=False):
    """`sizes` are by path, as bytes more than the model's own."""
    (files,) = wanted_sets(node)
    pin, folder = files.files[0], files.folder(PurePosixPath())
    paths = {
        "model": f"{folder}/{pin.name}",
        "mark": f"{folder}/.damaged-{pin.digest}",
        "partial": f"partial/{pin.digest}",
    }
    cached = {pin.digest: FoundFile("/blob", pin.size, 1, True)} if is_cached else {}
    found = {paths[name]: pin.size + more for name, more in dict(sizes).items()}
    return replace(EMPTY_STORE, sizes=found, cached=cached)


@pytest.mark.parametrize(
    ("sizes", "is_cached", "is_present", "download", "fault"),
    [
        ({}, False, False, "all", ""),
        ({}, True, False, 0, ""),
        ({"model": 0}, False, True, 0, ""),
        ({"partial": -100}, False, False, 100, ""),
        ({"model": -1}, False, False, "all", "and the lock gives"),
        ({"model": 0, "mark": 0}, False, False, "all", "does not have the hash"),
    ],
)
def test_what_is_left_to_fetch(folder, sizes, is_cached, is_present, download, fault):
    node = folder.service().nodes()["a"]
    (files,), found = wanted_sets(node), store_with(node, sizes, is_cached)
    (model,) = plan(node, STORE, found)
    assert model.is_present == is_present
    assert model.download == (files.size if download == "all" else download)
    assert [fault in text for text in damage(files, found)] == ([True] if fault else [])
    assert len(plan_rehash(node, STORE, found, every_file=True).steps) == is_present


@pytest.mark.parametrize(
    ("download", "is_cached", "peer", "is_fallback", "origins"),
    [
        ("host", False, None, False, [HUB]),
        ("host", True, PEER, False, [CACHE, "b (10.0.0.2)", HUB]),
        ("controller", False, None, False, ["the controller"]),
        ("controller", True, PEER, False, [CACHE, "b (10.0.0.2)"]),
        ("controller", True, None, True, ["the controller"]),
    ],
)
def test_the_order_of_a_files_origins(folder, download, is_cached, peer, is_fallback, origins):
    node = folder.service(host=f"download: {download}").nodes()["a"]
    (model,) = plan(node, STORE, store_with(node, is_cached=is_cached))
    attempt = model.attempt(peer, is_fallback)
    assert [origin.label for origin in attempt.job.files[0].origins] == origins
    assert bool(attempt.uploads) == (origins == ["the controller"])
    assert attempt.has_fallback == (origins[-1] == "b (10.0.0.2)")


@pytest.mark.parametrize(("kind", "steps"), [("unlisted", 1), ("touched", 1), ("unmounted", 0)])
def test_a_file_that_no_manifest_vouches_for_is_hashed(folder, kind, steps):
    node = folder.service().nodes()["a"]
    found = store_with(node, {"model": 0})
    found = replace(found, **{kind: set(found.sizes)})
    assert len(plan_rehash(node, STORE, found, every_file=False).steps) == steps


@pytest.mark.parametrize(("sizes", "offered"), [({"model": 0}, [True]), ({}, [])])
def test_a_host_supplies_a_model_that_it_no_longer_needs(folder, sizes, offered):
    before = folder.service().nodes()["a"]
    found, sets = store_with(before, sizes), wanted_sets(before)
    artifacts = plan(folder.host("").nodes()["a"], STORE, found, sets)
    assert [one.is_present for one in artifacts] == offered
