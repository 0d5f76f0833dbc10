"""One file arrives whole, whatever the server does on the way."""

import hashlib
import random
from dataclasses import replace

import pytest

from sparkform.agent.download import File, download, matches
from sparkform.agent.system import Failure
from sparkform.agent.web import ATTEMPTS
from sparkform.lock.hub_access import file_source
from sparkform.spec import Hub
from support.hub import Proxy

CONTENT = random.Random(0).randbytes(500_000)
FILE = File("m.gguf", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def partial(tmp_path):
    return tmp_path / "partial"


@pytest.fixture
def fetch(own_hub, partial, pauses):
    own_hub.publish("o/m", {"m.gguf": CONTENT, "config.json": b"{}"}, token="hunter2")

    def run(file=FILE, report=lambda size: None, **source):
        source = {"token": "hunter2"} | source
        download(
            replace(file_source(Hub(), "o/m", "main", file.name), **source), file, partial, report
        )
        return partial.read_bytes()

    return run


def test_the_token_does_not_follow_a_redirect(fetch, own_hub, partial):
    assert fetch() == CONTENT
    sent = [(request.listener, request.headers["Authorization"]) for request in own_hub.requests]
    assert sent == [("hub", "Bearer hunter2"), ("cdn", None)]
    assert matches(partial, FILE)
    assert not matches(partial, replace(FILE, digest="0" * 64))


def test_a_killed_download_resumes(fetch, own_hub, partial):
    def kill_at_40_percent(size):
        if size == 200_000:
            raise KeyboardInterrupt

    own_hub.stall_after = 200_000
    with pytest.raises(KeyboardInterrupt):
        fetch(report=kill_at_40_percent)
    assert partial.stat().st_size == 200_000
    own_hub.stall_after = None
    assert fetch() == CONTENT
    assert own_hub.requests[-1].headers["Range"] == "bytes=200000-"


def test_a_cut_connection_costs_no_byte_twice(fetch, own_hub, pauses):
    own_hub.truncate_after = 123_456
    assert fetch() == CONTENT
    assert (own_hub.bytes_served, pauses) == (len(CONTENT), [])


@pytest.mark.parametrize(
    ("left", "ignore_range", "served"),
    [
        pytest.param(CONTENT, False, 0, id="whole"),
        pytest.param(CONTENT[:100_000], True, 500_000, id="range ignored"),
        pytest.param(bytes(100_000), False, 900_000, id="damaged"),
        pytest.param(CONTENT + b"more", False, 500_000, id="too long"),
    ],
)
def test_what_an_earlier_run_left(fetch, own_hub, partial, left, ignore_range, served):
    partial.write_bytes(left)
    own_hub.ignore_range = ignore_range
    assert (fetch(), own_hub.bytes_served) == (CONTENT, served)


def test_a_corrupt_file_is_not_kept(fetch, own_hub, partial):
    own_hub.corrupt = True
    with pytest.raises(Failure, match="wrong hash"):
        fetch()
    assert not partial.exists()


@pytest.mark.parametrize(("status", "waits"), [(429, [2, 2, 2]), (503, [0.5, 1, 2])])
def test_a_busy_server_is_waited_for(fetch, own_hub, pauses, status, waits):
    own_hub.fail_next(status, times=3)
    assert (fetch(), pauses) == (CONTENT, waits)


def test_attempts_are_bounded(fetch, own_hub):
    own_hub.fail_next(500, times=99)
    with pytest.raises(Failure, match=r"did not deliver m\.gguf: HTTP 500"):
        fetch()
    assert len(own_hub.requests) == ATTEMPTS


def test_a_stall_fails_and_keeps_what_came(fetch, own_hub, partial):
    own_hub.stall_after = 1000
    with pytest.raises(Failure, match="timed out"):
        fetch(timeout=0.3, attempts=1)
    assert partial.read_bytes() == CONTENT[:1000]


def test_a_refusal_is_not_retried(fetch, own_hub):
    with pytest.raises(Failure, match="HTTP 401; if it is gated"):
        fetch(token=None)
    assert len(own_hub.requests) == 1


def test_a_small_file_is_checked_by_its_git_id(fetch):
    file = File("config.json", 2, "9e26dfeeb6e641a33dae4961196235bdb965b21b")
    assert fetch(file) == b"{}"


def test_a_proxy_carries_both_requests(fetch, own_hub):
    with Proxy(allow=[own_hub.url, own_hub.cdn_url]) as proxy:
        assert fetch(proxy=proxy.url) == CONTENT
        assert len(proxy.requests) == 2
