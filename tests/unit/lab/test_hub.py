"""The tests' Hub, judged by the real client, and its faults."""

import hashlib
import http.client
import random
import subprocess
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest
from huggingface_hub import HfApi, errors

from support.hub import Hub, Proxy

WEIGHTS = random.Random(0).randbytes(300_000)


@pytest.fixture
def hub():
    with Hub() as hub:
        hub.publish("org/model", {"Q4/model.gguf": WEIGHTS, "config.json": b"{}"})
        yield hub


@pytest.fixture
def api(hub):
    return HfApi(hub.url, token=False)


def get(hub, **headers):
    return urlopen(Request(f"{hub.url}/org/model/resolve/main/Q4/model.gguf", headers=headers))


def test_the_tree_gives_each_kind_of_hash(api):
    tree = {entry.path: entry for entry in api.list_repo_tree("org/model", recursive=True)}
    assert set(tree) == {"Q4", "Q4/model.gguf", "config.json"}
    assert tree["Q4/model.gguf"].lfs.sha256 == hashlib.sha256(WEIGHTS).hexdigest()
    assert tree["config.json"].lfs is None
    assert tree["config.json"].blob_id == "9e26dfeeb6e641a33dae4961196235bdb965b21b"


def test_old_commits_stay(hub, api, tmp_path):
    old = api.model_info("org/model").sha
    new = hub.publish("org/model", {"config.json": b"[]"})
    assert api.model_info("org/model", revision="main").sha == new != old
    api.hf_hub_download("org/model", "Q4/model.gguf", revision=old, local_dir=tmp_path)
    assert (tmp_path / "Q4/model.gguf").read_bytes() == WEIGHTS
    assert hub.bytes_served == len(WEIGHTS)
    assert "cdn" in {request.listener for request in hub.requests}


def test_errors_are_typed(hub, api, tmp_path):
    hub.publish("org/gated", {"config.json": b"{}"}, token="hf_right")
    assert api.model_info("org/gated").gated
    for token in (False, "hf_wrong"):
        with pytest.raises(errors.GatedRepoError):
            api.hf_hub_download("org/gated", "config.json", token=token, local_dir=tmp_path)
    api.hf_hub_download("org/gated", "config.json", token="hf_right", local_dir=tmp_path)
    with pytest.raises(errors.RepositoryNotFoundError):
        api.model_info("org/absent")
    with pytest.raises(errors.RevisionNotFoundError):
        api.model_info("org/model", revision="absent")
    with pytest.raises(errors.RemoteEntryNotFoundError):
        api.hf_hub_download("org/model", "absent", local_dir=tmp_path)


def test_ranges_are_honoured_until_ignored(hub):
    assert get(hub, Range="bytes=10-19").read() == WEIGHTS[10:20]
    assert get(hub, Range="bytes=299990-").read() == WEIGHTS[-10:]
    with pytest.raises(HTTPError, match="416"):
        get(hub, Range="bytes=300000-")
    hub.ignore_range = True
    assert get(hub, Range="bytes=10-19").read() == WEIGHTS


def test_a_stall_lasts_until_lifted(hub):
    hub.stall_after = 1000
    response = get(hub)
    assert response.read(1000) == WEIGHTS[:1000]
    assert hub.bytes_served == 1000
    hub.stall_after = None
    assert response.read() == WEIGHTS[1000:]


def test_truncation_and_failures_pass(hub):
    hub.truncate_after = 1000
    with pytest.raises(http.client.IncompleteRead, match="1000 bytes read"):
        get(hub).read()
    hub.fail_next(429, 2)
    for _ in range(2):
        with pytest.raises(HTTPError, match="429"):
            get(hub)
    assert get(hub).read() == WEIGHTS


def test_corruption_changes_only_the_last_byte(hub):
    hub.corrupt = True
    assert get(hub).read() == WEIGHTS[:-1] + bytes([WEIGHTS[-1] ^ 0xFF])


@pytest.mark.parametrize("tunnel", [[], ["--proxytunnel"]])
def test_the_proxy_forwards_to_allowed_targets(hub, tunnel):
    with Proxy(allow=[hub.url, hub.cdn_url]) as proxy:
        url = f"{hub.url}/org/model/resolve/main/Q4/model.gguf"
        curl = ["curl", "-fsSL", "--noproxy", "", "--proxy", proxy.url, *tunnel, url]
        assert subprocess.check_output(curl) == WEIGHTS
    assert len(proxy.requests) == 2


def test_the_proxy_refuses_other_targets(hub):
    with Proxy(allow=[hub.cdn_url]) as proxy:
        connection = http.client.HTTPConnection(urlsplit(proxy.url).netloc)
        connection.request("GET", f"{hub.url}/api/models/org/model")
        assert connection.getresponse().status == 403
    assert hub.requests == []
