"""Stream answers as several users at once, and time each."""

import http.client
import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import fmean

from sparkform.agent.protocol import Data
from sparkform.agent.system import Failure, Json


class TimedAnswer(Data):
    # Seconds to its first token and to its last.
    first: float
    last: float
    tokens: int
    # Where the server says so.
    drafted: int = 0
    accepted: int = 0
    # The tokens of its prompt, and those of them that a cache supplied.
    prompt: int = 0
    cached: int | None = None


class Server(Data):
    port: int
    model: str
    key: str | None


class Conversation:
    """Each request carries all that was said before it."""

    def __init__(self, server: Server, options: Json, deadline: float, system: str = "") -> None:
        self.server, self.options, self.deadline = server, options, deadline
        self.messages = [{"role": "system", "content": system}] if system else []

    def ask(self, prompt: str) -> TimedAnswer:
        self.messages.append({"role": "user", "content": prompt})
        body = {"messages": self.messages, **self.options}
        answer, text = _stream(self.server, body, self.deadline)
        self.messages.append({"role": "assistant", "content": text})
        return answer


def converse(
    server: Server, users: Sequence[Sequence[str]], options: Json, seconds: float
) -> tuple[list[TimedAnswer], float]:
    """Each user asks its prompts in turn. Give the answers, and the time that all of it took."""
    began = time.perf_counter()

    def ask_all(prompts: Sequence[str]) -> list[TimedAnswer]:
        return [Conversation(server, options, began + seconds).ask(prompt) for prompt in prompts]

    with ThreadPoolExecutor(len(users)) as threads:
        answers = [answer for found in threads.map(ask_all, users) for answer in found]
    return answers, time.perf_counter() - began


def cached_share(answers: Sequence[TimedAnswer]) -> float | None:
    """None if the server does not say."""
    counts = [answer.cached for answer in answers if answer.cached is not None]
    return sum(counts) / sum(answer.prompt for answer in answers) if counts else None


def generation_speed(answers: Sequence[TimedAnswer]) -> float:
    """Give one user's tokens a second, from the first token on."""
    seconds = sum(answer.last - answer.first for answer in answers)
    return sum(answer.tokens - 1 for answer in answers) / seconds if seconds else 0


def speed_at_length(answers: Sequence[TimedAnswer], tokens: float) -> float:
    """Give one user's tokens a second, prompts included, had each answer been of this length."""
    speed = generation_speed(answers)
    return tokens / (fmean(one.first for one in answers) + ((tokens - 1) / speed if speed else 0))


def _stream(server: Server, body: Json, deadline: float) -> tuple[TimedAnswer, str]:
    body |= {"model": server.model, "stream": True, "stream_options": {"include_usage": True}}
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {server.key}"} if server.key else {}
    began, times, totals, said = time.perf_counter(), list[float](), Json(), ""
    connection = http.client.HTTPConnection(
        "127.0.0.1", server.port, timeout=max(deadline - began, 1)
    )
    try:
        with closing(connection):
            connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
            if (reply := connection.getresponse()).status != 200:
                raise Failure(
                    f"it answered {reply.status} {reply.read(300).decode(errors='replace')}"
                )
            for event in (json.loads(line[5:]) for line in reply if line.startswith(b"data: {")):
                if "error" in event:
                    raise Failure(f"it broke off: {str(event['error'])[:300]}")
                if time.perf_counter() > deadline:
                    raise TimeoutError("timed out")
                deltas = [choice.get("delta") or {} for choice in event.get("choices") or ()]
                said += "".join(delta.get("content") or "" for delta in deltas)
                if any(text for delta in deltas for key, text in delta.items() if key != "role"):
                    times.append(time.perf_counter() - began)
                totals |= (event.get("usage") or {}) | (event.get("timings") or {})
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise Failure(f"it gave no whole answer: {error}") from None
    if not totals.get("completion_tokens"):
        raise Failure("its answers do not count their tokens, so it cannot be timed")
    ended = time.perf_counter() - began
    drafts = totals.get("draft_n", 0), totals.get("draft_n_accepted", 0)
    cached = (totals.get("prompt_tokens_details") or {}).get("cached_tokens", totals.get("cache_n"))
    counts = totals["completion_tokens"], *drafts, totals.get("prompt_tokens", 0), cached
    return TimedAnswer(times[0] if times else ended, ended, *counts), said
