"""A long file comes over several connections, and no byte of it twice."""

import hashlib
import pickle
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from sparkform.agent import segments
from sparkform.agent.download import File, download
from sparkform.agent.segments import CONNECTIONS, pieces
from sparkform.agent.system import Failure
from sparkform.agent.web import Source
from support.hub import CHUNK
from support.rig import until

CONTENT = random.Random(1).randbytes(2**20 + 12345)
SIZE = len(CONTENT)
FILE = File("m.gguf", SIZE, hashlib.sha256(CONTENT).hexdigest())
SEGMENT = SIZE // CONNECTIONS + 1


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(segments, "SHORTEST", 1)


@pytest.fixture
def five_rounds(monkeypatch):
    monkeypatch.setattr(segments, "LONGEST", 2**18 // CONNECTIONS)


@pytest.fixture
def partial(tmp_path):
    return tmp_path / "partial" / "digest"


@pytest.fixture
def source(own_hub):
    own_hub.publish("o/m", {"m.gguf": CONTENT}, token="hunter2")
    return Source(f"{own_hub.url}/o/m/resolve/main/m.gguf", "the Hub", "hunter2")


@pytest.fixture
def fetch(source, partial):
    def run(report=lambda size: None, **keys):
        download(replace(source, **keys), FILE, partial, report)
        assert list(partial.parent.iterdir()) == [partial]
        assert partial.read_bytes() == CONTENT

    return run


def leave(partial, prefix, *spans):
    partial.parent.mkdir()
    partial.write_bytes(CONTENT[:prefix])
    for start, length in spans:
        partial.with_suffix(f".{start}").write_bytes(CONTENT[start : start + length])


def asked(hub, listener="cdn"):
    return [request for request in hub.requests if request.listener == listener]


def test_all_connections_are_open_at_once_and_only_the_hub_sees_the_token(fetch, own_hub):
    def release_once_all_wait(size):
        if len(asked(own_hub)) == CONNECTIONS:
            own_hub.stall_after = None

    own_hub.stall_after = 0
    fetch(release_once_all_wait, timeout=5, attempts=1)
    assert (own_hub.bytes_served, len(asked(own_hub, "hub"))) == (SIZE, 1)
    assert [request.headers["Authorization"] for request in asked(own_hub)] == [None] * CONNECTIONS


@pytest.mark.usefixtures("five_rounds")
def test_many_rounds_stay_within_reach_of_the_first_gap(fetch, own_hub, partial):
    seen = []
    fetch(lambda size: seen.append((size, len(pieces(partial)))))
    sizes, waiting = zip(*seen, strict=True)
    assert list(sizes) == sorted(sizes) and sizes[-1] == SIZE == own_hub.bytes_served
    assert len(asked(own_hub)) == 5 * CONNECTIONS and max(waiting) <= 2 * CONNECTIONS


def test_sigkill_loses_nothing_that_reached_the_disk(fetch, source, own_hub, partial):
    program = (
        "import pathlib, pickle, sys; from sparkform.agent import download, segments;"
        "segments.SHORTEST = 1;"
        "download.download(*pickle.load(sys.stdin.buffer), pathlib.Path(sys.argv[1]), int)"
    )
    # Each connection gets one chunk, and then nothing for a minute.
    own_hub.rate, kept = CHUNK / 60, CONNECTIONS * CHUNK
    with subprocess.Popen([sys.executable, "-c", program, partial], stdin=subprocess.PIPE) as child:
        child.stdin.write(pickle.dumps([source, FILE]))
        child.stdin.close()
        until(lambda: sum(p.stat().st_size for p in partial.parent.glob("*")) == kept, pause=0.01)
        child.kill()
    assert CONTENT.startswith(partial.read_bytes())
    own_hub.rate = None
    own_hub.reset_counts()
    fetch()
    assert own_hub.bytes_served == SIZE - kept


@pytest.mark.parametrize(
    ("prefix", "spans", "kept"),
    [
        pytest.param(300_000, [], 300_000, id="one connection's"),
        pytest.param(SEGMENT, [], SEGMENT, id="a whole segment"),
        pytest.param(SEGMENT + 10, [(SEGMENT, 500)], SEGMENT + 500, id="a piece half taken in"),
        pytest.param(0, [(SEGMENT, SEGMENT), (3 * SEGMENT, 7)], SEGMENT + 7, id="pieces alone"),
        pytest.param(3 * SEGMENT, [(SEGMENT, 99)], 3 * SEGMENT, id="a piece overtaken"),
        pytest.param(9, [(12345, 99)], 9, id="a piece of another division"),
        pytest.param(0, [(2 * SEGMENT, 2 * SEGMENT)], SEGMENT, id="a piece of a coarser division"),
    ],
)
def test_what_an_earlier_run_left(fetch, own_hub, partial, prefix, spans, kept):
    leave(partial, prefix, *spans)
    fetch()
    assert own_hub.bytes_served == SIZE - kept


def test_a_damaged_piece_is_fetched_again(fetch, partial):
    leave(partial, 0)
    partial.with_suffix(f".{SEGMENT}").write_bytes(bytes(100))
    fetch()


@pytest.mark.parametrize("prefix", [0, 300_000])
def test_a_server_that_ignores_ranges_is_asked_once(fetch, own_hub, partial, prefix):
    leave(partial, prefix, (4 * SEGMENT, 99))
    own_hub.ignore_range = True
    fetch()
    assert (own_hub.bytes_served, len(asked(own_hub))) == (SIZE, 1)


@pytest.mark.usefixtures("five_rounds")
def test_a_server_that_stops_serving_ranges(fetch, own_hub):
    fetch(lambda size: setattr(own_hub, "ignore_range", size > 0))
    # Not always the last request: an abandoned segment's may arrive after it.
    spans = (request.headers.get("Range", "bytes=0-")[6:].split("-") for request in asked(own_hub))
    assert any(not end and int(start) < SIZE - 2**15 for start, end in spans)


@pytest.mark.usefixtures("five_rounds")
def test_an_address_that_ran_out_is_asked_for_again(fetch, own_hub):
    fetch(lambda size: setattr(own_hub, "signing_key", int(size > SIZE // 4)))
    assert (len(own_hub.resolver_requests()), own_hub.bytes_served) == (2, SIZE)


def test_a_cut_in_a_later_segment_costs_no_byte_twice(fetch, own_hub):
    own_hub.truncate_after = 3 * SEGMENT + 1000
    fetch()
    assert own_hub.bytes_served == SIZE


def test_a_stall_keeps_all_that_came(fetch, own_hub, partial):
    own_hub.stall_after = part = 3 * SEGMENT + 1000
    with pytest.raises(Failure, match="timed out"):
        fetch(timeout=0.3, attempts=1)
    assert partial.read_bytes() == CONTENT[:part]


def test_a_corrupt_file_leaves_nothing(fetch, own_hub, partial):
    own_hub.corrupt = True
    with pytest.raises(Failure, match="wrong hash"):
        fetch()
    assert not list(partial.parent.iterdir())
