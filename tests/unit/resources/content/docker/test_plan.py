from dataclasses import replace

import pytest

from sparkform.resources.content.docker.facts import CdiFacts
from sparkform.resources.content.docker.plan import plan
from sparkform.resources.content.images.facts import ImageFacts
from support.facts import lines_of
from support.registry import layer

READY, SOUND = ImageFacts(True, True, fingerprints={"mine": "1"}), CdiFacts(True, None)
PAIR = """
hosts:
  a: {services: {big: {model: google/gemma-4-E4B-it, engine: vllm, image: mine, memory: 0.4,
      workers: [b]}}}
  b:
links: [{hosts: [a, b]}]
"""


@pytest.mark.parametrize(
    ("own", "cdi", "lines", "words"),
    [
        (READY, SOUND, [], None),
        (ImageFacts(True), SOUND, ["start Docker"], None),
        (READY, CdiFacts(True, "there is none"), ["generate the CDI spec: there is none"], None),
        (ImageFacts(False), SOUND, ["start Docker"], "has no Docker"),
        (replace(READY, version=(19, 3)), SOUND, [], "older than 20.10"),
        (READY, CdiFacts(False, None), [], "has no nvidia-ctk"),
        (replace(READY, fingerprints={}), SOUND, [], "has no image mine"),
        (replace(READY, fingerprints={"mine": "2"}), SOUND, [], "not the same image on a and b"),
    ],
)
def test_what_docker_needs(folder, own, cdi, lines, words):
    made = plan(folder.write(PAIR).nodes()["a"], "aarch64", {"a": own, "b": READY}, cdi)
    assert lines_of(made) == lines
    assert [words in str(problem) for problem in made.problems] == ([True] if words else [])


@pytest.mark.parametrize(
    ("machine", "free", "words"), [("riscv64", 10**9, "a is riscv64"), ("aarch64", 1, "of disk")]
)
def test_an_image_that_the_host_cannot_take(folder, registry, machine, free, words):
    registry.publish("o/tool:1", [layer({})])
    node = folder.host(f"images: ['{registry.name}/o/tool:1']").nodes()["a"]
    (problem,) = plan(node, machine, {"a": replace(READY, free_disk=free)}, None).problems
    assert words in problem.cause
