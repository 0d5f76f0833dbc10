"""Images are named, locked and kept apart from what their owner has."""

import pytest

from sparkform.lock.file import read_lock
from sparkform.lock.images import blobs_of
from sparkform.resources.content.images.desired import images_of
from sparkform.spec.image import Image
from support.registry import PASSWORD, USER, layer

DIGEST = "sha256:" + "a" * 64
VLLM = "engine: vllm, memory: 0.4, image:"
GEMMA = "google/gemma-4-E4B-it"


@pytest.mark.parametrize(
    "name, parts",
    [
        ("ubuntu", ("docker.io", "library/ubuntu", "latest")),
        ("vllm/vllm-openai:gemma4-cu130", ("docker.io", "vllm/vllm-openai", "gemma4-cu130")),
        ("nvcr.io/nvidia/vllm:26.05.post1-py3", ("nvcr.io", "nvidia/vllm", "26.05.post1-py3")),
        (f"nas:5000/a/b:c@{DIGEST}", ("nas:5000", "a/b", DIGEST)),
        ("max-spark:26", ("docker.io", "library/max-spark", "26")),
    ],
)
def test_a_name_is_read_as_docker_reads_it(name, parts):
    assert Image.parse(name) == Image(*parts)


@pytest.mark.parametrize("name", ["--privileged", "a b", "https://nvcr.io/x", "A/B", "a/../b", ""])
def test_other_text_is_no_image(folder, name):
    assert "not the name of an image" in str(folder.service(f"{VLLM} '{name}'").problem())


def test_a_pin_moves_only_when_asked(folder, registry, sparkform):
    first, name = (
        registry.publish("org/vllm:latest", [layer({"a": b"1"})]),
        f"{registry.name}/org/vllm",
    )
    folder.service(f"{VLLM} '{name}'", model=GEMMA)
    assert "no entry" in sparkform("check", "--locked")[2]
    assert f"image {name}: {first[:19]} (amd64, arm64)" in sparkform("lock")[1]
    second = registry.publish("org/vllm:latest", [layer({"a": b"2"})], ["arm64"])
    registry.requests.clear()
    assert f"sparkform.invalid/vllm:{first[7:23]}" in sparkform("render", "--locked")[1]
    assert registry.requests == []
    assert f"-> {second[:19]} (arm64)" in sparkform("lock", "--upgrade", "chat")[1]
    folder.service(f"enabled: false, {VLLM} '{name}'", model=GEMMA)
    sparkform("lock")
    assert read_lock(folder.inventory).images[name].digest == second


def test_a_private_image_needs_its_login(folder, registry, monkeypatch):
    registry.publish("private/x:1", [layer({"a": b"1"}), layer({"b": b"2"})])
    images = f"images: ['{registry.name}/private/x:1']"
    assert "add `registries:" in str(folder.host(images).problem())
    folder.host(
        f"{images}, registries: {{'{registry.name}': {{user: {USER}, password: {{env: NGC}}}}}}"
    )
    assert "$NGC, which is unset" in str(folder.problem())
    monkeypatch.setenv("NGC", PASSWORD)
    node = folder.nodes()["a"]
    (image,) = images_of(node)
    assert len(blobs_of(image.name, image.build("aarch64"), node.spec)) == 3
    assert PASSWORD not in repr(node.lock)


def test_an_image_that_a_spark_cannot_run_is_noted_or_refused(folder, registry, sparkform):
    registry.publish("org/x:pc", [layer({})], ["amd64"])
    registry.publish("org/x:mainframe", [layer({})], ["s390x"])
    folder.service(f"{VLLM} '{registry.name}/org/x:pc'", model=GEMMA)
    assert "has no arm64 build" in " ".join(sparkform("check")[1].split())
    assert "no build for" in str(
        folder.host(f"images: ['{registry.name}/org/x:mainframe']").problem()
    )
    assert "does not exist" in str(folder.host(f"images: ['{registry.name}/org/x:no']").problem())


def test_a_registrys_fault_is_not_bad_input(folder, registry, sparkform):
    digest = registry.publish("org/x:1", [layer({})])
    folder.host(f"images: ['{registry.name}/org/x@{digest}']")
    registry.content[f"/v2/org/x/manifests/{digest}"] += b" "
    status, _, errors = sparkform("lock")
    assert status == 1 and "sent something other than" in errors
    registry.status = 503
    status, _, errors = sparkform("lock")
    assert status == 1 and "HTTP 503" in errors
