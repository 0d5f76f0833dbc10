"""Locking against a Hub that gates, limits and forgets."""

from pathlib import PurePosixPath

import pytest

from sparkform.agent.download import download
from sparkform.agent.system import Failure
from sparkform.lock.file import write_lock
from sparkform.resources.content.artifacts.facts import Disk
from sparkform.resources.content.models.facts import ModelFacts
from sparkform.resources.content.models.plan import plan
from support import gguf_models as models
from support.fleets import publish_models

CONTAINER = "engine: vllm, image: local, memory: 0.5"


@pytest.mark.parametrize("has_auth_check", [True, False], ids=["the Hub", "a mirror"])
@pytest.mark.parametrize("token", ["", "hf_other"])
@pytest.mark.parametrize(
    ("keys", "name"), [("", "m.gguf"), (CONTAINER, "model.safetensors"), (CONTAINER, "config.json")]
)
def test_a_gated_repository_is_bad_input(
    folder, own_hub, sparkform, monkeypatch, keys, name, token, has_auth_check
):
    own_hub.publish("o/m", {name: b"{}"}, token="hf_right")
    own_hub.has_auth_check = has_auth_check
    monkeypatch.setenv("HF_TOKEN", token)
    folder.service(keys, model="o/m")
    status, _, errors = sparkform("check")
    assert status == 2 and "default.yaml:2" in errors and "o/m is gated" in errors
    monkeypatch.setenv("HF_TOKEN", "hf_right")
    assert not any("gated" in problem.cause for problem in folder.problems())


def test_a_gate_is_found_with_no_hash_to_mask_and_no_file_to_read(folder, own_hub):
    own_hub.publish("o/m", {"weights.bin": b"1"}, token="hf_right")
    assert folder.service(CONTAINER, model="o/m").problem().cause == "o/m is gated"


@pytest.mark.parametrize("verb", ["check", "lock"])
@pytest.mark.parametrize("bucket", ["api", "resolvers"])
@pytest.mark.parametrize("vocabulary", [512, 70_000])
def test_a_429_is_waited_out_aloud(
    folder, own_hub, sparkform, pauses, tmp_path, verb, bucket, vocabulary
):
    publish_models(own_hub, "o/m", tmp_path, {"m.gguf": models.TINY.but(vocabulary=vocabulary)})
    own_hub.clock = lambda: sum(pauses)
    own_hub.limit(bucket, 40)
    folder.service(model="o/m")
    status, output, errors = sparkform(verb, "--json")
    assert (status, pauses, len(own_hub.resolver_requests())) == (0, [41], 1 + (bucket != "api"))
    assert "HTTP 429; waiting 41 s" in errors and "a token" in errors and "429;" not in output


@pytest.mark.parametrize("bucket", ["api", "resolvers"])
def test_a_limit_that_never_ends_fails_the_run(
    folder, own_hub, sparkform, pauses, tmp_path, bucket
):
    publish_models(own_hub, "o/m", tmp_path, {"m.gguf": models.TINY.but(vocabulary=70_000)})
    own_hub.limit(bucket, 10**6)
    folder.service(model="o/m")
    status, _, errors = sparkform("lock")
    assert (status, pauses) == (1, [301, 301])
    assert "fix: a token in `hub.token`" in errors and "network" not in errors


@pytest.mark.parametrize("is_named", [False, True])
def test_a_commit_that_has_vanished_names_the_cure(folder, own_hub, sparkform, tmp_path, is_named):
    files = {"m-Q8_0.gguf": models.TINY, "mmproj-F16.gguf": models.TINY_PROJECTOR}
    first = publish_models(own_hub, "o/m", tmp_path, files)
    model = f"{{repo: o/m, revision: {first}}}" if is_named else "o/m:Q8_0"
    write_lock(folder.inventory, folder.service(model=model).pin())
    publish_models(own_hub, "o/m", tmp_path, files)
    own_hub.squash("o/m")

    bare = ModelFacts({}, {}, {}, Disk(1, 10**12), [])
    (artifact,) = plan(folder.nodes()["a"], PurePosixPath("/store"), bare)
    (wanted,) = artifact.attempt(None, False).job.files
    cure = "its `revision` names may be gone" if is_named else "`sparkform lock --upgrade o/m:Q8_0`"
    with pytest.raises(Failure, match=f"HTTP 404; .*{cure}"):
        download(wanted.origins[0], wanted.file, tmp_path / "partial", int)

    fix = folder.service("mmproj: true", model=model).problem().fix
    assert fix == ("check `revision`" if is_named else "run `sparkform lock --upgrade o/m`")
    assert sparkform("lock", "--upgrade", "o/m" if is_named else "o/m:Q8_0")[0] == 2 * is_named
