"""The gateway's configuration, in this machine's own HAProxy."""

import json
import re
from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from sparkform.resources.gateway.host import config, queues, reader, routes, wire
from sparkform.resources.gateway.records import Peer
from sparkform.spec import Gateway
from sparkform.spec.gateway_rules import _ROUTABLE
from support.gateway import KEY, Served, load_of, objections, outcome, routing, short_root
from support.rig import until

MAX_BODY = Gateway().max_body


@pytest.fixture(autouse=True)
def root(monkeypatch):
    with short_root(monkeypatch) as root:
        yield root


@pytest.fixture
def served(root):
    with Served(root) as served:
        served.open(key="the-engines")
        yield served


def test_every_kind_of_configuration_passes_with_no_warning():
    routes.MakeIdentity().run()
    identity = routes.IDENTITY
    certificate = identity.read_text().partition("-----BEGIN PRIV")[0]
    peers = {name: Peer("192.0.2.1", 4001, certificate, ["chat", name]) for name in ("b", "@local")}
    assert objections(routing(services={})) == ""
    assert objections(routing(peers=peers, tls=str(identity), listen="lan")) == ""
    assert objections(routing(peers=peers, services={}, listen="eth0")) == ""
    assert objections(routing(tls="/no/such/file")) != ""


def test_each_route_reaches_the_engine_as_from_its_own_host_and_with_its_own_key(served):
    forged = {"x-api-key": KEY, "Authorization": "Bearer other", wire.ROUTE: "X", "host": "spark"}
    for path in config.PATHS:
        for text in ("", "x" * 2**16):
            body = {"input": {"model": "inner", "text": text}, "model": "chat"}
            status, seen = served.ask(path, body, forged)
            assert (status, seen["path"], seen["size"]) == (200, path, len(json.dumps(body)))
            assert seen["headers"]["authorization"] == "Bearer the-engines"
            assert seen["headers"]["host"] == "localhost"
            assert not [name for name in [*seen["headers"], *served.headers] if name[:2] == "x-"]


ZIPPED = {"x-api-key": KEY, "content-encoding": "gzip"}
REFUSALS = [
    ("/v1/models", None, {}, 401, "send a valid key"),
    ("/metrics", None, {"x-api-key": KEY[:-1]}, 401, "send a valid key"),
    ("/v1/messages", {"model": "chat"}, {"Authorization": KEY}, 401, "send a valid key"),
    ("/v1/messages", {"model": "Chat"}, None, 404, "named `Chat`; the models are: chat"),
    ("/v1/messages", {"model": 'é"\n%'}, None, 404, 'named `é"\n%`'),
    ("/v1/models/a%22%2Fb", None, None, 404, 'named `a"/b`; the models are: chat'),
    ("/v1/messages", {"input": {"model": "chat"}}, None, 400, "no `model`; the models are: chat"),
    ("/v1/messages", {"model": None}, None, 400, "`model` is not a model's name"),
    ("/v1/messages", '{"a": 1 "model": "chat"}', None, 400, "not valid JSON at byte 7"),
    ("/v1/messages", "model=chat", None, 400, "not a JSON object"),
    ("/v1/messages", "", None, 400, "not a JSON object"),
    ("/v1/messages", b"\x1f\x8b", ZIPPED, 415, "compressed with gzip"),
    ("/v1/messages", None, None, 404, "does not serve GET /v1/messages"),
    ("/slots", {"model": "chat"}, None, 404, "POST /v1/chat/completions"),
    ("/v1/messages/../../props", {"model": "chat"}, None, 404, "does not serve"),
    ("/metrics/a/other", None, None, 404, "/metrics/HOST/SERVICE"),
]


def test_an_error_is_json_that_names_its_cause(served):
    served.ask("/v1/models")
    for path, body, headers, status, said in REFUSALS:
        found, reply = served.ask(path, body, headers)
        assert found == status and said in reply["error"]["message"], (path, body)
    served.close()
    assert 'laptop POST "/v1/messages" "Chat" 404' in served.log and "sk-" not in served.log
    assert 'laptop GET "/v1/models" "-" 200' in served.log


@pytest.mark.parametrize("is_chunked", [False, True])
def test_the_model_may_stand_last_in_a_body_up_to_the_limit(served, is_chunked):
    start, end = b'{"prompt": "', b'", "model": "chat"}'
    # These are about as large as a buffer, less its headers and its reserve.
    sizes = [100, *range(16_000, 34_000, 500), MAX_BODY]
    for size in (*sizes, MAX_BODY + 1):
        body = start + b"x" * (size - len(start + end)) + end
        chunks = (body[at : at + 9000] for at in range(0, size, 9000))
        found, reply = served.ask("/v1/completions", chunks if is_chunked else body)
        assert (found, reply.get("size")) == ((200, size) if size in sizes else (413, None))
    assert "`max_body`" in reply["error"]["message"]


def test_large_bodies_go_to_disk_and_are_refused_only_for_want_of_room(served, monkeypatch):
    monkeypatch.setattr(reader, "_IN_MEMORY", 150_000)
    monkeypatch.setattr(reader, "_OF_A_KEY", 350_000)
    held = [served.send(hold="") for _ in range(4)]
    until(lambda: len(served.engine.held) == 4, 10, 0.01)
    monkeypatch.setattr(reader, "_DISK_LEFT", 0)
    for count in (1, 2):
        held.append(served.send(size=100_000))
        until(lambda count=count: load_of() == (4, count), 10, 0.01)
    assert outcome(served.send(size=200_000))[0] == 429
    monkeypatch.setattr(reader, "_DISK_LEFT", 2**60)
    status, said = outcome(served.send(size=100_000))
    assert status == 503 and "the disk is nearly full" in said
    served.engine.releases.release(4)
    assert {outcome(one)[0] for one in held} == {outcome(served.send(size=100_000))[0]} == {200}


@pytest.mark.parametrize("size", [0, 2**22])
def test_a_request_waits_for_its_model_and_only_one_with_a_key(root, monkeypatch, size):
    looks, refusal = [], []

    def is_open(route):
        looks.append(route)
        if refusal:
            raise queues.Failure(refusal[0])
        return len(looks) > 1 and not served.open(key="new")

    monkeypatch.setattr(queues, "_is_open", is_open)
    monkeypatch.setattr(queues, "_must_load", lambda route: False)
    with Served(root, ("chat", "other")) as served:
        assert served.chat(headers={})[0] == 401 and served.ask("/metrics/a/s0")[0] == 503
        assert served.ask("/health", headers={})[0] == served.ask("/v1/models")[0] == 200
        assert not looks
        status, seen = outcome(served.send(size=size))
        assert status == 200 and seen["size"] > size
        assert seen["headers"]["authorization"] == "Bearer new"

        refusal.append("it is paused")
        said = "`other` cannot answer: it is paused"
        assert outcome(served.send("other", size=size)) == (503, said)

        monkeypatch.setattr(queues, "_is_open", lambda route: False)
        monkeypatch.setattr(wire, "WAIT_SECONDS", 0.3)
        said = "`other` cannot answer: the model was not ready within 0.3 s"
        assert outcome(served.send("other", size=size)) == (503, said)


def is_key_name(name):
    with suppress(ValueError):
        return bool(Gateway.model_validate({"keys": {name: {"env": "KEY"}}}))


SIGNS = st.text("\"'\\$%#{}[](),;:/ -_.aZ0\n\té", min_size=1, max_size=12)


@settings(
    max_examples=4, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(
    st.lists(SIGNS, unique=True, min_size=8),
    st.lists(SIGNS | st.from_regex(r"\w[\w.-]*", fullmatch=True), unique=True, min_size=8),
)
@example(["%[src]", "${HOME}", "a\\", " a ", "if", "-m", "x" * 256], ["if", "1", "a.1", "A-b_"])
def test_any_alias_or_key_name_stays_text_or_is_refused(root, aliases, names):
    aliases, names = list(filter(_ROUTABLE.fullmatch, aliases)), list(filter(is_key_name, names))
    with Served(root, aliases, ["laptop", *names]) as served:
        assert [model["id"] for model in served.ask("/v1/models")[1]["data"]] == sorted(aliases)
        for alias in aliases:
            served.open(alias)
            assert served.chat(alias)[0] == 200
            assert served.ask(f"/v1/models/{quote(alias)}")[1]["id"] == alias
        for number in range(1, len(names) + 1 if aliases else 0):
            assert served.chat(aliases[0], headers={"x-api-key": f"{KEY}{number}"})[0] == 200
        assert ", ".join(sorted(aliases)) in served.chat("\x01")[1]["error"]["message"]
        assert ", ".join(sorted(aliases)) in served.ask("/v1/models/%01")[1]["error"]["message"]
        counts = re.findall(r'requests_total{\w+=(".*")} ([1-9])', served.ask("/metrics")[1])
        assert {json.loads(label) for label, _ in counts} == (
            {*aliases, *names, "laptop"} if aliases else set()
        )
