"""Two gateways, each this machine's own HAProxy. `near` is asked, and `far` is its peer."""

import os
import shutil
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from sparkform.resources.gateway.host import haproxy, peers, queues, routes
from sparkform.resources.gateway.records import Peer
from support.gateway import Served, load_of, outcome, short_root, until_both_replicas_are_up
from support.rig import until

LARGE = 2**21


@pytest.fixture
def pair(monkeypatch):
    """Both have `chat`, and only `far` has `remote`."""
    with ExitStack() as stack:
        with monkeypatch.context() as patch:
            root = stack.enter_context(short_root(patch))
            routes.MakeIdentity().run()
            identity, control, states = routes.IDENTITY, haproxy.CONTROL, haproxy.OWN_STATES
            certificate = identity.read_text().partition("-----BEGIN PRIV")[0]
            trusted = {"a": Peer("127.0.0.1", 1, certificate, [])}
            far = Served(root, ("chat", "remote"), host="b", slots=2, peers=trusted)
            stack.enter_context(far).open()
            far.open("remote")
        root = stack.enter_context(short_root(monkeypatch))
        routes.IDENTITY.parent.mkdir(parents=True)
        shutil.copy(identity, routes.IDENTITY)
        monkeypatch.setattr(peers, "_CHECK", peers._CHECK.replace("1s", "1s fastinter 100ms"))
        known = {"b": Peer("127.0.0.1", far.port + 1, certificate, ["chat", "remote"])}
        near = stack.enter_context(Served(root, names=("ann", "bob"), peers=known))
        near.open()

        @contextmanager
        def there():
            with monkeypatch.context() as patch:
                patch.setattr(haproxy, "CONTROL", control)
                yield

        far.there, far.states = there, states
        yield near, far


def fill(near, far, sizes, key=""):
    with far.there():
        before = sum(load_of("remote"))
        sent = [near.send("remote", key, size, hold=f"k{key}") for size in sizes]
        until(lambda: sum(load_of("remote")) == before + len(sent), 20, 0.01)
    return sent


def close(far, alias):
    with far.there():
        haproxy.command(f"disable server {haproxy.engine_of(haproxy.route_of(alias))}")


def test_a_busy_peer_is_alive_and_keeps_the_keys_apart(pair):
    near, far = pair
    sent = fill(near, far, [0] * 120 + [LARGE] * 2) + fill(near, far, [0], key=1)
    assert near.figure("peer_up", host="b") == 1 == near.figure("replicas_ready", alias="remote")
    far.engine.releases.release()
    assert until(lambda: far.engine.held[2:], 10, 0.01) == ["k1"]
    far.engine.releases.release(len(sent))
    assert {outcome(one)[0] for one in sent} == {200}


def test_a_replica_that_drains_keeps_its_requests_and_says_its_state(pair):
    near, far = pair
    sent = fill(near, far, [0, LARGE])
    close(far, "remote")
    with far.there():
        haproxy.command(f"set map {far.states} states {haproxy.route_of('remote')}=paused")
    until(lambda: near.ask("/v1/models/remote")[1]["state"] == "paused", 10, 0.05)
    far.engine.releases.release(2)
    assert {outcome(one)[0] for one in sent} == {200}


@pytest.mark.parametrize("size", [0, LARGE])
def test_a_conversation_leaves_a_replica_that_has_closed(pair, monkeypatch, size):
    near, far = pair
    monkeypatch.setattr(queues, "_is_open", lambda route: False)
    monkeypatch.setattr(queues, "_must_load", lambda route: False)

    def port_of(who):
        said = [{"role": "user", "content": who}]
        return outcome(near.send(size=size, path="/v1/messages", messages=said))[1]["port"]

    until_both_replicas_are_up()
    who = next(who for who in "abcd" if port_of(who) == near.engine.port)
    haproxy.command(f"disable server {haproxy.engine_of(haproxy.route_of('chat'))}")
    assert port_of(who) == far.engine.port
    near.open()
    until_both_replicas_are_up()
    assert port_of(who) == far.engine.port


@pytest.mark.parametrize("size", [0, LARGE])
def test_a_request_that_waits_goes_to_the_replica_that_is_ready_first(pair, monkeypatch, size):
    near, far = pair
    looks = []
    monkeypatch.setattr(queues, "_is_open", looks.append)
    monkeypatch.setattr(queues, "_must_load", lambda route: False)
    monkeypatch.setattr(queues, "_NOTICE_SECONDS", 0.5)
    until_both_replicas_are_up()
    close(far, "chat")
    haproxy.command(f"disable server {haproxy.engine_of(haproxy.route_of('chat'))}")
    until(lambda: near.figure("replicas_ready", alias="chat") == 0, 10, 0.05)
    sent = [near.send(size=size) for _ in range(2)]
    until(lambda: looks, 10, 0.05)
    with far.there():
        far.open()
    assert [outcome(one)[1]["port"] for one in sent] == [far.engine.port] * 2


def test_requests_at_a_peer_that_has_gone_silent_end_soon(pair):
    near, far = pair
    sent = fill(near, far, [0, 0, 0, LARGE])
    os.killpg(far.haproxy.child.pid, signal.SIGSTOP)
    start = time.monotonic()
    sent.append(near.send("remote"))
    for status, said in map(outcome, sent):
        assert status in (502, 503) and "`remote`" in said
    assert time.monotonic() - start < 15
    assert near.ask("/v1/models/remote")[1]["state"] == "unreachable"
    # Each model's replicas have their own check, which may be a moment behind.
    until(lambda: near.figure("replicas_ready", alias="chat") == 1, 10, 0.05)
    assert near.chat()[0] == 200
