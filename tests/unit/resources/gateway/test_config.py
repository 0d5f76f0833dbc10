"""The gateway's configuration, in this machine's own HAProxy."""

import json
import re
import socket
import threading
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from sparkform.resources.gateway.host import config, haproxy, queues, routes
from sparkform.resources.gateway.host.config import BODY_LIMIT
from sparkform.resources.gateway.records import Peer
from sparkform.spec import Gateway
from sparkform.spec.gateway_rules import _ROUTABLE
from support.gateway import KEY, Served, objections, routing, short_root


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


@pytest.mark.parametrize("path", config.PATHS)
def test_each_route_reaches_the_engine_with_its_own_key(served, path):
    forged = {"x-api-key": KEY, "Authorization": "Bearer other", config.ROUTE_HEADER: "X"}
    status, seen = served.ask(path, {"input": {"model": "inner"}, "model": "chat"}, forged)
    assert (status, seen["path"]) == (200, path)
    assert seen["headers"]["authorization"] == "Bearer the-engines"
    assert not [name for name in seen["headers"] if name.startswith("x-")]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "said"),
    [
        ("/v1/models", None, {}, 401, "send a valid key"),
        ("/metrics", None, {"x-api-key": KEY[:-1]}, 401, "send a valid key"),
        ("/v1/messages", {"model": "chat"}, {"Authorization": KEY}, 401, "send a valid key"),
        ("/v1/messages", {"model": "Chat"}, None, 404, "no such model; the models are: chat"),
        ("/v1/messages", {"input": {"model": "chat"}}, None, 400, "the models are: chat"),
        ("/v1/messages", "model=chat", None, 400, "must be JSON"),
        ("/v1/messages", None, None, 404, "POST /v1/chat/completions"),
        ("/slots", {"model": "chat"}, None, 404, "POST /v1/chat/completions"),
        ("/v1/messages/../../props", {"model": "chat"}, None, 404, "the gateway serves"),
        ("/metrics/a/other", None, None, 404, "/metrics/HOST/SERVICE"),
    ],
)
def test_an_error_is_json_that_says_what_to_do(served, path, body, headers, status, said):
    found, reply = served.ask(path, body, headers)
    assert found == status and said in reply["error"]["message"]


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(
    ("size", "status"), [(BODY_LIMIT, 200), (BODY_LIMIT + 1, 413), (2 * BODY_LIMIT, 413)]
)
def test_the_model_may_stand_last_in_a_body_up_to_the_limit(served, size, status, is_chunked):
    start, end = b'{"prompt": "', b'", "model": "chat"}'
    body = start + b"x" * (size - len(start + end)) + end
    chunks = (body[at : at + 4096] for at in range(0, size, 4096))
    found, reply = served.ask("/v1/completions", chunks if is_chunked else body)
    assert found == status and (reply["size"] == size if status == 200 else reply["error"])


def test_metrics_count_by_alias_and_key_and_a_scrape_is_no_use(served):
    for model in ("chat", "chat", "unknown"):
        served.chat(model)
    assert served.ask("/metrics/a/s0")[1]["path"] == "/metrics"
    lines = served.ask("/metrics")[1].splitlines()
    assert 'sparkform_requests_total{alias="chat"} 2' in lines
    assert 'sparkform_key_requests_total{key="laptop"} 2' in lines
    assert 'sparkform_replicas_ready{alias="chat"} 1' in lines
    assert haproxy.servers()[haproxy.engine_of(haproxy.route_of("chat"))]["stot"] == "2"
    served.close()
    assert "laptop POST" in served.log and "sk-" not in served.log + "".join(lines)


def test_a_request_waits_at_the_door_and_only_one_with_a_key(root, monkeypatch):
    looks, refusal = [], []

    def is_open(route):
        looks.append(route)
        if refusal:
            raise queues.Failure(refusal[0])
        return len(looks) > 2 and not served.open(key="new")

    monkeypatch.setattr(queues, "_is_open", is_open)
    monkeypatch.setattr(queues, "_must_load", lambda route: False)
    monkeypatch.setattr(queues, "_LINGER_SECONDS", 1)
    with Served(root, ("chat", "other")) as served, socket.socket(socket.AF_UNIX) as listener:
        assert served.chat()[0] == 503 and served.headers["retry-after"]
        listener.bind(str(config.QUEUE))
        listener.listen()
        (waiting := threading.Thread(target=queues.Queues().serve, args=[listener])).start()
        assert served.chat(headers={})[0] == 401 and served.ask("/metrics/a/s0")[0] == 503
        assert served.ask("/health", headers={})[0] == served.ask("/v1/models")[0] == 200
        assert not looks
        status, seen = served.ask("/v1/messages", {"model": "chat", "text": "x" * 2**22})
        assert status == 200 and seen["size"] > 2**22
        assert seen["headers"]["authorization"] == "Bearer new"

        refusal.append("it is paused")
        status, reply = served.chat("other")
        assert (status, reply["error"]["message"]) == (503, "it is paused")
        assert served.headers["retry-after"]

        monkeypatch.setattr(queues, "_is_open", lambda route: False)
        monkeypatch.setattr(queues, "WAIT_SECONDS", 1)
        status, reply = served.chat("other")
        assert (status, reply["error"]["message"]) == (503, "the model was not ready within 1 s")
        waiting.join()


def is_key_name(name):
    with suppress(ValueError):
        return bool(Gateway.model_validate({"keys": {name: {"env": "KEY"}}}))


SIGNS = st.text("\"'\\$%#{}[](),;:/ -_.aZ0\n\té", min_size=1, max_size=12)


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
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
        for number in range(1, len(names) + 1 if aliases else 0):
            assert served.chat(aliases[0], headers={"x-api-key": f"{KEY}{number}"})[0] == 200
        assert ", ".join(sorted(aliases)) in served.chat("\x01")[1]["error"]["message"]
        counts = re.findall(r'requests_total{\w+=(".*")} ([1-9])', served.ask("/metrics")[1])
        assert {json.loads(label) for label, _ in counts} == (
            {*aliases, *names, "laptop"} if aliases else set()
        )
