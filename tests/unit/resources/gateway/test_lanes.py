"""Each model's queue, in this machine's own HAProxy."""

from dataclasses import replace

import pytest

from sparkform.resources.gateway.host import haproxy, lanes, queues, wire
from support.gateway import Served, load_of, outcome, short_root
from support.rig import until

SIZES = pytest.mark.parametrize("size", [0, 40_000])


@pytest.fixture
def start(monkeypatch):
    with short_root(monkeypatch) as root:
        made = []

        def start(names=("ann", "bob", "cy")):
            made.append(served := Served(root, ("chat", "other"), names, slots=2))
            served.open()
            served.open("other")
            return served

        yield start
        made[0].close()


def fill(served, count, key="", **options):
    before = sum(load_of(options.get("model", "chat")))
    sent = [served.send(key=key, hold=f"k{key}", **options) for _ in range(count)]
    until(lambda: sum(load_of(options.get("model", "chat"))) == before + count, 20, 0.01)
    return sent


def finish(served, count):
    """One at a time. Give the keys of the requests that took their slots."""
    until(lambda: len(served.engine.held) >= 2, 10, 0.005)
    first = len(served.engine.held)
    for number in range(first, first + count):
        served.engine.releases.release()
        until(lambda number=number: len(served.engine.held) > number, 10, 0.005)
    return served.engine.held[first:]


@SIZES
def test_a_flood_holds_up_no_other_model_and_another_key_goes_next(start, size):
    served = start()
    flood = fill(served, 100, size=size)
    assert served.figure("requests_waiting", alias="chat") == 98
    assert served.ask("/health")[0] == served.ask("/v1/models")[0] == 200
    assert outcome(served.send("other", size=size))[0] == 200
    assert outcome(served.send(path="/tokenize", size=size))[0] == 200
    flood += fill(served, 1, key=1, size=size)
    assert finish(served, 1) == ["k1"]
    served.engine.releases.release(len(flood))
    assert {outcome(one)[0] for one in flood} == {200}


def test_batches_of_any_size_share_the_slots(start):
    served = start()
    for key, count in (("", 60), (1, 12), (2, 30)):
        fill(served, count, key)
    order = finish(served, 24)
    assert all(6 <= order.count(key) <= 10 for key in ("k", "k1", "k2")), order


def test_keys_that_share_a_lane_still_pass_a_batch(start):
    served = start([f"key{number}" for number in range(17)])
    fill(served, 10)
    fill(served, 1, key=16)
    assert finish(served, 1) == ["k16"]


@SIZES
def test_past_a_depth_it_says_which_model_and_why(start, monkeypatch, size):
    for name, most in (("DEPTH", 12), ("CROWDED", 21), ("MOST_REQUESTS", 23)):
        monkeypatch.setattr(lanes, name, most)
    served = start()
    fill(served, 12, size=size)
    said = "this key has 12 requests for `chat` already, which is the limit"
    assert outcome(served.send(size=size)) == (429, said)
    fill(served, 9, key=1)
    status, said = outcome(served.send(key=1, size=size))
    assert status == 429 and "over 21 requests, and this key has several for `chat`" in said
    assert outcome(served.send("other", size=size))[0] == 200
    fill(served, 2, key=2)
    assert outcome(served.send("other"))[0] == 503
    assert served.ask("/health")[0] == served.ask("/v1/models")[0] == 200
    assert served.figure("requests_in_hand", alias="chat") == 2


def test_past_a_time_it_says_so(start, monkeypatch):
    monkeypatch.setattr(wire, "WAIT_SECONDS", 1)
    fill(served := start(), 2)
    late = [served.send(key=key, size=size) for key in ("", 1) for size in (0, 2**21)]
    assert {outcome(one) for one in late} == {(503, "`chat` had no free slot within 1 s")}


@SIZES
def test_a_client_that_leaves_gives_up_its_place(start, size):
    served = start()
    for connection in fill(served, 6, size=size):
        connection.close()
    until(lambda: load_of() == (0, 0), 10, 0.01)
    until(lambda: 'status="499"} ' in served.ask("/metrics")[1], 10, 0.01)


@SIZES
def test_those_that_wait_outlast_a_reload_and_a_change_of_their_engine(start, monkeypatch, size):
    served, is_back = start(), []
    monkeypatch.setattr(queues, "_is_open", lambda route: is_back and not served.open(key="new"))
    monkeypatch.setattr(queues, "_must_load", lambda route: False)
    sent = fill(served, 2, size=size) + fill(served, 6, size=size) + fill(served, 3, 1, size=size)
    served.haproxy.reload(replace(served.routes, keys={"ann": served.routes.keys["ann"]}))
    served.engine.releases.release(len(sent))
    assert [outcome(one)[0] for one in sent[:2]] == [200, 200]
    until(lambda: haproxy.servers()["wait/agent"]["scur"] != "0", 10, 0.01)
    assert len(served.engine.held) == 2
    is_back.append(True)
    assert {outcome(one)[1]["headers"]["authorization"] for one in sent[2:]} == {"Bearer new"}

    def counted(key):
        return served.figure("responses_total", key=key, alias="chat", status="200")

    until(lambda: (counted("ann"), counted("bob")) == (8, 3), 10, 0.01)
    assert served.figure("response_seconds_total", key="bob", alias="chat", status="200") > 0


def test_no_reload_is_lost_for_following_a_start_or_another_at_once(start):
    served, workers = start(), set()
    for _ in range(10):
        assert haproxy.reload(served.haproxy.child.pid, 30)
        workers.add(haproxy.worker()["Pid"])
    assert len(workers) == 10
