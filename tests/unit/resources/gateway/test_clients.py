"""What clients ask of the gateway, in this machine's own HAProxy."""

import json
from dataclasses import replace

import anthropic
import openai
import pytest

from sparkform.resources.gateway.host import haproxy, metrics, router
from sparkform.resources.gateway.records import Served as Model
from support.gateway import KEY, Served, short_root

NAME, PAGE = "org/chat", {"origin": "https://page.example"}
MODELS = {NAME: Model(["claude-haiku", "gpt"], context=8192), "ear": Model(task="other")}


@pytest.fixture
def served(monkeypatch):
    with (
        short_root(monkeypatch) as root,
        Served(root, MODELS, served=MODELS, origins=["*"]) as served,
    ):
        served.open(NAME)
        yield served


def client(kind, url):
    library = openai if kind is openai.OpenAI else anthropic
    direct = library.DefaultHttpxClient(trust_env=False)
    return kind(base_url=url, api_key=KEY, max_retries=0, http_client=direct)


def test_both_libraries_read_the_models_and_a_transcription_arrives(served):
    states = f"{haproxy.route_of('ear')}={router.ASLEEP}"
    haproxy.command(f"set map {haproxy.OWN_STATES} states {states}")
    url = f"http://127.0.0.1:{served.port}"
    first, second = client(openai.OpenAI, f"{url}/v1"), client(anthropic.Anthropic, url)
    for models in (first.models, second.models):
        found = {one.id: (one.task, one.state) for one in models.list()}
        assert found == {"ear": ("other", "asleep")} | dict.fromkeys(
            (NAME, "claude-haiku", "gpt"), ("chat", "answering")
        )
        for name in (NAME, "gpt"):
            one = models.retrieve(name)
            assert (one.id, one.context_length, one.max_model_len) == (name, 8192, 8192)
        with pytest.raises((openai.NotFoundError, anthropic.NotFoundError), match="`absent`"):
            models.retrieve("absent")
    served.open("ear")
    for size in (10, 2**21):
        heard = first.audio.transcriptions.create(model="ear", file=("a.wav", bytes(size)))
        assert heard.path == "/v1/audio/transcriptions" and heard.size > size


def test_a_further_name_reaches_the_engine_as_the_first(served):
    for text in ("", "x" * 2**16):
        status, seen = served.ask("/v1/messages", {"text": text, "model": "gpt", "n": 1})
        assert status == 200 and seen["end"].endswith(f'"model": "{NAME}", "n": 1}}')
    form = '--B\r\nContent-Disposition: form-data; name="model"\r\n\r\n{}\r\n--B--\r\n'.format
    headers = {"x-api-key": KEY, "content-type": "multipart/form-data; boundary=B"}
    assert served.ask("/v1/images/edits", form("gpt"), headers)[1]["end"] == form(NAME)
    assert served.figure("requests_total", alias=NAME) == 3


def test_every_spelling_of_json_is_routed(served):
    for body in (
        r'{"model":"org\/chat"}',
        r'{"mod\u0065l": "\u006frg\u002Fchat"}',
        '\ufeff{"model": "org/chat"}',
        '\r\n\t {\n"model"\t:\r"org/chat"\n}\n',
        '{"a": %s, "model": "org/chat"}' % ("[" * 50 + "]" * 50),
        r'{"a": "\ud83d\ude42 \/ \\", "b": -1.5E+400, "c": {}, "model": "org/chat"}',
    ):
        assert served.ask("/v1/messages", body.encode())[0] == 200, body


def test_a_long_list_of_models_comes_whole(served):
    names = [f"{number:0100}" for number in range(200)]
    served.haproxy.reload(replace(served.routes, served={NAME: Model(names, context=1)}))
    assert len(served.ask("/v1/models")[1]["data"]) == len(names) + 2


def test_a_page_may_ask_first_and_then_reads_answers_and_refusals(served):
    asking = PAGE | {"access-control-request-headers": "authorization,x-stainless-os"}
    assert served.ask("/v1/messages", None, asking, "OPTIONS")[0] == 204
    assert served.headers["access-control-allow-headers"] == "authorization,x-stainless-os"
    for model, key, status in ((NAME, KEY, 200), ("absent", KEY, 404), (NAME, "", 401)):
        found, seen = served.chat(model, headers=PAGE | {"x-api-key": key})
        assert found == status and "origin" not in seen.get("headers", ())
        assert served.headers.get_all("access-control-allow-origin") == [PAGE["origin"]]


@pytest.mark.parametrize("origins", [[], ["https://other.example"]])
def test_a_page_of_another_origin_is_refused_before_it_wakes_anything(served, origins):
    served.haproxy.reload(replace(served.routes, keys={}, origins=origins))
    served.open(NAME)
    for method in ("OPTIONS", "POST"):
        status, reply = served.ask("/v1/messages", json.dumps({"model": "ear"}), PAGE, method)
        assert status == 403 and "`https://page.example` is not" in reply["error"]["message"]
        assert not served.headers["access-control-allow-origin"]
    for headers in ({}, *({"origin": origin} for origin in origins)):
        assert served.chat(NAME, headers=headers)[0] == 200
        assert served.headers["access-control-allow-origin"] == headers.get("origin")


def test_metrics_make_up_no_series_and_outlast_a_source_that_fails(served, monkeypatch):
    def broken(routing):
        yield metrics.Figure("first", 1)
        raise OSError("no such file")

    monkeypatch.setattr(metrics, "SOURCES", [broken, *metrics.SOURCES])
    for model in (NAME, NAME, "unknown"):
        served.chat(model)
    assert served.ask("/metrics/a/s0")[1]["path"] == "/metrics"
    assert served.figure("key_requests_total", key="laptop") == 2
    assert served.figure("responses_total", key="laptop", alias="", status="404") == 1
    assert served.figure("metrics_missing", source="broken") == 1
    # A scrape is no use of the model.
    assert haproxy.load_of(haproxy.route_of(NAME), haproxy.servers()).passed == 2
