"""Put a real request to a service on this host: an open port proves nothing."""

import json
from dataclasses import field
from typing import Any

from sparkform.agent.network import read_key, request
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import Json


class Reply(Data):
    status: int
    answered: bool
    text: str

    @property
    def is_busy(self) -> bool:
        return is_full(self.status, self.text)


class Ask(Query[Reply]):
    port: int
    task: str
    model: str | None
    # The key, or the host's file that holds it.
    key: str | None = field(default=None, repr=False)
    key_file: str | None = None
    seconds: float = 300

    limit_seconds = 400

    def run(self) -> Reply:
        key = read_key(self.key_file) or self.key
        status, text = request(self.port, *question(self.task, self.model), key, self.seconds)
        return Reply(status, is_answer(self.task, status, text), text[:300])


def is_path(task: str) -> bool:
    """A server that takes no plain chat has, in a task's place, a path that must answer."""
    return task.startswith("/")


def question(task: str, model: str | None = None) -> tuple[str, Json]:
    if is_path(task):
        return task, {}
    named = {"model": model} if model else {}
    if task == "embed":
        return "/v1/embeddings", {**named, "input": "Hello"}
    if task == "rerank":
        return "/v1/rerank", {**named, "query": "Hello", "documents": ["Hello"]}
    return "/v1/chat/completions", {
        **named,
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 1,
    }


def is_full(status: int, text: str) -> bool:
    """Whether other requests left no room for this one. llama.cpp says so with 500."""
    return status == 429 or (status == 500 and "Context size has been exceeded" in text)


def is_answer(task: str, status: int, text: str) -> bool:
    """Whether a reply holds a sampled token, an embedding or a ranking. NaN arrives as null."""
    if is_path(task) or status != 200:
        return is_path(task) and 200 <= status < 300
    try:
        reply: Any = json.loads(text)
        if task == "embed":
            return any(map(float, reply["data"][0]["embedding"]))
        if task == "rerank":
            return isinstance(reply["results"][0]["relevance_score"], float | int)
        return bool(reply["usage"]["completion_tokens"] >= 1)
    except (ValueError, LookupError, TypeError):
        return False
