import pytest

from sparkform.resources.content.artifacts.host.peers import FromPeer
from sparkform.resources.content.artifacts.plan import Supplier
from sparkform.resources.content.images.desired import images_of
from sparkform.resources.content.images.facts import ImageFacts
from sparkform.resources.content.images.host import FromBlobs, FromHost, FromRegistry
from sparkform.resources.content.images.plan import plan
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from support.facts import EMPTY_STORE
from support.registry import layer

PEER = Supplier("b", ["10.0.0.2"], 1, "key")


@pytest.mark.parametrize(
    ("keys", "has", "peer", "way", "uploads"),
    [
        ("", "", None, FromRegistry, 0),
        ("", "", PEER, FromPeer, 0),
        ("proxy: 'http://proxy.invalid:3128'", "", None, FromBlobs, 0),
        ("download: controller", "", None, FromBlobs, 2),
        ("", "tag", PEER, FromHost, 0),
        ("", "tag name", None, None, 0),
    ],
)
def test_the_way_to_an_image(folder, registry, keys, has, peer, way, uploads):
    registry.publish("o/tool:1", [layer({})])
    name = f"{registry.name}/o/tool:1"
    node = folder.host(f"images: ['{name}'], {keys}").nodes()["a"]
    names = {"tag": images_of(node)[0].tag(), "name": name}
    found = ImageFacts(True, True, {names[word] for word in has.split()})
    (image,) = plan(node, STOCK_SPARK, found, EMPTY_STORE)
    assert (image.is_present, image.download > 0) == (way is None, not has)
    if way:
        attempt = image.attempt(peer, False)
        assert (type(attempt.job.way), attempt.job.alias) == (way, name)
        assert len(attempt.uploads) == uploads


def test_an_image_that_was_built_on_the_host_is_kept_under_its_content(folder):
    keys = "engine: vllm, image: mine, memory: 0.4"
    node = folder.service(keys, model="google/gemma-4-E4B-it").nodes()["a"]
    found = ImageFacts(True, True, {"sparkform.invalid/mine:before"}, {"mine": "now"})
    (image,) = plan(node, STOCK_SPARK, found, EMPTY_STORE)
    assert (image.is_present, image.work) == (False, "keep mine as sparkform.invalid/mine:now")
