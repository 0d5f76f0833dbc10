"""A conversation returns to its replica, in this machine's own HAProxy."""

import json

import pytest

from sparkform.resources.gateway.host import routes
from sparkform.resources.gateway.host.affinity import SESSION_HEADERS
from sparkform.resources.gateway.records import Peer
from support.gateway import KEY, Echo, Served, short_root, until_both_replicas_are_up

CHAT, SYSTEM = "/v1/chat/completions", {"role": "system", "content": "Be brief."}


@pytest.fixture
def pair(monkeypatch):
    with short_root(monkeypatch) as root:
        routes.MakeIdentity().run()
        certificate = routes.IDENTITY.read_text().partition("-----BEGIN PRIV")[0]
        with Echo(routes.IDENTITY) as other:
            peers = {"b": Peer("127.0.0.1", other.port, certificate, ["chat"])}
            with Served(root, peers=peers) as served:
                served.open()
                until_both_replicas_are_up()
                served.other = other
                yield served


def user(content):
    return {"role": "user", "content": content}


def later(turn):
    return [{"role": "assistant", "content": "Yes."}, user("And then?")] * turn


def parts(*texts):
    return [{"type": "text", "text": text} if text else {"type": "image"} for text in texts]


def replica_of(pair, path, body, headers=None):
    text = json.dumps(body | {"model": "chat"}).replace("/", "\\/")
    status, seen = pair.ask(path, text, {"x-api-key": KEY} | (headers or {}))
    assert status == 200
    return seen["port"]


SHAPES = {
    "a system prompt": lambda who, turn: (CHAT, {"messages": [SYSTEM, user(who), *later(turn)]}),
    "none": lambda who, turn: (CHAT, {"messages": [user(who), *later(turn)]}),
    "two": lambda who, turn: (CHAT, {"messages": [SYSTEM, SYSTEM, user(who), *later(turn)]}),
    "escapes": lambda who, turn: (CHAT, {"messages": [user(f"世/🙂\\u{who}"), *later(turn)]}),
    "a long one": lambda who, turn: (CHAT, {"messages": [user("x" * 2**18 + who), *later(turn)]}),
    "one that grows": lambda who, turn: (
        CHAT,
        {"messages": [SYSTEM, user(f"é/\n\\u{who}"), *later(turn), user("x" * 2**15 * turn)]},
    ),
    "an image": lambda who, turn: (CHAT, {"messages": [user(parts("", who)), *later(turn)]}),
    "anthropic": lambda who, turn: (
        "/v1/messages",
        {"system": "Be brief.", "messages": [user(who if turn else parts(who)), *later(turn)]},
    ),
    "responses": lambda who, turn: (
        "/v1/responses",
        {"input": [user(who), *later(turn)] if turn else who},
    ),
    "a cache key": lambda who, turn: (CHAT, {"messages": later(turn), "prompt_cache_key": who}),
} | {
    name: lambda who, turn, name=name: (CHAT, {"messages": [user(str(turn))]}, {name: who})
    for name in SESSION_HEADERS
}


def test_conversations_spread_and_each_keeps_its_replica(pair):
    for shape, request in SHAPES.items():
        # An odd number, so that requests which merely alternate keep none.
        people = [f"{shape} {number}" for number in range(3)]
        turns = [[replica_of(pair, *request(who, turn)) for who in people] for turn in range(3)]
        assert turns[0] == turns[1] == turns[2] and len(set(turns[0])) == 2, shape


def test_a_dead_replica_is_left_at_once_and_the_new_one_is_kept(pair):
    asking = [(CHAT, {"messages": [user(who)]}) for who in "ab"]
    assert {replica_of(pair, *one) for one in asking} == {pair.engine.port, pair.other.port}
    pair.engine.shutdown()
    pair.engine.server_close()
    assert [replica_of(pair, *one) for one in asking] == [pair.other.port] * 2
    pair.engine = pair.enter_context(Echo())
    pair.open()
    until_both_replicas_are_up()
    assert [replica_of(pair, *one) for one in asking] == [pair.other.port] * 2
