"""What passes for sense. tests/lab/test_gate.py puts the same questions to real models."""

import json
import random
import zlib

import pytest

from sparkform.resources.workloads.services.host import smoke
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest

THINKING = "Let me think about what is asked here, step by step and with care. " * 4


def fact(question):
    return "Paris." if "France" in question else "Tokyo." if "Japan" in question else "It is 42."


def noise(text):
    return " ".join(random.Random(text).choices(["zx", "ogle", "38", "Ġ", "river", "@@"], k=300))


def pattern(prompt):
    return " " + " ".join(prompt.split()[2:7])


def server(monkeypatch, say, complete=pattern, template=lambda question: question, think=""):
    """A word is a token."""

    def request(port, path, body, key, seconds):
        if path == "/v1/completions":
            if not complete:
                return 404, "Not Found"
            return 200, json.dumps({"choices": [{"text": complete(body["prompt"])}]})
        prompt = template(body["messages"][0]["content"])
        thought, words = think.split()[: body["max_tokens"]], say(prompt).split()
        text = words[: body["max_tokens"] - len(thought)]
        message = {"content": " ".join(text), "reasoning_content": " ".join(thought)}
        choice = {"message": message, "finish_reason": "stop" if text == words else "length"}
        usage = {"prompt_tokens": 9 + len(prompt.split())}
        return 200, json.dumps({"choices": [choice], "usage": usage})

    monkeypatch.setattr(smoke, "request", request)


def result(task="chat", expect=(), tokens=512):
    return ServiceSmokeTest(task, "chat", list(expect), tokens).ask(1, None, 5)


@pytest.mark.parametrize(
    ("model", "doubt"),
    [
        ({"say": fact}, None),
        ({"say": fact, "think": THINKING}, None),
        ({"say": fact, "think": THINKING, "complete": None}, None),
        ({"say": lambda question: f"{question} {question}"}, None),
        ({"say": lambda question: "首都はパリです。"}, None),
        ({"say": noise, "complete": noise}, "are noise"),
        ({"say": noise, "complete": None}, "are noise"),
        ({"say": lambda question: "GGGG", "complete": lambda prompt: "GGGG"}, "are noise"),
        ({"say": lambda question: ""}, "are noise"),
        ({"say": fact, "template": lambda question: ""}, "drops the user's message"),
        ({"say": noise, "template": lambda question: question[:6]}, "drops the user's message"),
    ],
    ids=[
        *("plain", "reasoning", "reasoning, chat only", "base", "Japanese", "noise"),
        *("noise, chat only", "one token", "mute", "no message", "a cut message"),
    ],
)
def test_a_chat_answer_must_depend_on_the_question_and_be_no_noise(monkeypatch, model, doubt):
    server(monkeypatch, **model)
    found = result()
    assert (doubt in found.doubt if doubt else not found.doubt) and not found.failure


@pytest.mark.parametrize(
    ("model", "wanted", "tokens", "failure"),
    [
        ({"say": fact}, "IS 42", 512, None),
        ({"say": fact}, "43", 512, "it said 'It is 42.', without '43'"),
        ({"say": fact, "think": THINKING}, "42", 512, None),
        ({"say": fact, "think": THINKING}, "step", 512, "without 'step'"),
        ({"say": fact, "think": THINKING}, "42", 8, "in the 8 tokens allowed"),
        ({"say": lambda question: "safe", "complete": None}, "safe", 512, None),
    ],
)
def test_the_owners_questions_have_the_last_word(monkeypatch, model, wanted, tokens, failure):
    server(monkeypatch, **model)
    found = result(expect=[("6 times 7?", wanted)], tokens=tokens)
    assert failure in found.failure if failure else not (found.failure or found.doubt)


@pytest.mark.parametrize(
    ("reply", "field"),
    [
        ((0, "timed out"), "unheard"),
        ((400, "the request exceeds the available context size"), "unheard"),
        ((500, '{"error": {"message": "Context size has been exceeded."}}'), "unheard"),
        ((0, "Connection refused"), "doubt"),
        ((500, "Compute error"), "doubt"),
        ((200, "<html>"), "doubt"),
    ],
)
def test_a_busy_server_is_not_taken_for_a_broken_one(monkeypatch, pauses, reply, field):
    monkeypatch.setattr(smoke, "request", lambda *request: reply)
    assert [name for name, value in vars(result()).items() if value] == [field]


def by_words(text):
    buckets = [zlib.crc32(word.encode()) % 64 for word in text.split()]
    return [buckets.count(bucket) for bucket in range(64)]


@pytest.mark.parametrize(
    ("embed", "is_sound"),
    [
        (by_words, True),
        (lambda text: [0.5, 0.5], False),
        (lambda text: [0, 0], False),
        (lambda text: [None, None], False),
        (lambda text: random.Random(text).choices(range(-9, 9), k=64), False),
    ],
)
def test_embeddings_must_tell_texts_apart(monkeypatch, embed, is_sound):
    def request(port, path, body, *more):
        return 200, json.dumps({"data": [{"embedding": embed(body["input"])}]})

    monkeypatch.setattr(smoke, "request", request)
    assert (result("embed").doubt is None) == is_sound


@pytest.mark.parametrize(
    ("score", "is_sound"),
    [
        (lambda shared, document: shared, True),
        (lambda shared, document: -shared, False),
        (lambda shared, document: 0.5, False),
        (lambda shared, document: len(document), False),
    ],
)
def test_a_ranking_must_prefer_the_relevant_text(monkeypatch, score, is_sound):
    def request(port, path, body, *more):
        query = set(body["query"].lower().split())
        scores = (score(len(query & set(d.lower().split())), d) for d in body["documents"])
        results = [{"index": i, "relevance_score": s} for i, s in enumerate(scores)]
        return 200, json.dumps({"results": results[::-1]})

    monkeypatch.setattr(smoke, "request", request)
    assert (result("rerank").doubt is None) == is_sound
