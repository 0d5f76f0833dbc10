"""Time a service through the OpenAI API, by the clock alone, so that all engines compare."""

import json
import math
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.jobs import Job, Progress
from sparkform.agent.network import read_key, request
from sparkform.agent.protocol import Data
from sparkform.agent.system import Failure, Json
from sparkform.resources.workloads.services.host.health_request import question
from sparkform.verbs.bench.host.streams import (
    Conversation,
    Server,
    TimedAnswer,
    cached_share,
    converse,
    generation_speed,
)

ROUNDS = 3
_SECONDS, _USERS_SECONDS = 900, 3600
_FIRST_WORDS = 16
_WORDS = "the", "river", "ran", "past", "an", "old", "mill", "under"


class Timing(NamedTuple):
    seconds: float
    # Tokens that were read, less any that a cache supplied, and tokens that were written.
    read: int
    written: int


class Speed(Data):
    # Of one request, and the median of tokens a second.
    tokens: int
    value: float


class TimeService(Job[dict[str, Speed]]):
    run_id: str
    port: int
    task: str
    model: str
    # The host reads its own copy, so the key does not travel.
    key_file: str | None
    prompt_tokens: int
    new_tokens: int

    def run(self, progress: Progress) -> dict[str, Speed]:
        client = _Client(self)
        progress("warming up")
        words = client.words_for(self.prompt_tokens)
        progress("timing prompts")
        prompts = [client.send(words) for _ in range(ROUNDS)]
        found = {"prompt": _rate([(reply.read, reply.seconds) for reply in prompts])}
        if self.task == "chat":
            progress("timing generation")
            # The difference between two requests leaves out the prompt and the first token.
            base = min(client.send(0).seconds for _ in range(ROUNDS))
            replies = [client.send(0, self.new_tokens + 1) for _ in range(ROUNDS)]
            found["generation"] = _rate([(r.written - 1, r.seconds - base) for r in replies])
        return found


class TimeUsers(TimeService):
    users: int
    # With 0, each request stands alone.
    turns: int = 0

    def run(self, progress: Progress) -> dict[str, Speed]:
        client = _Client(self)
        progress("warming up")
        words = client.words_for(self.prompt_tokens)
        client.send(0, 2)
        progress(f"timing {self.users} users")
        server, options = Server(self.port, self.model, client.key), {"max_tokens": self.new_tokens}
        measure = self._conversations if self.turns else self._requests
        return measure(server, options | client.endless, words)

    def _requests(self, server: Server, options: Json, words: int) -> dict[str, Speed]:
        prompts = [[_story(words) for _ in range(ROUNDS)] for _ in range(self.users)]
        answers, seconds = converse(server, prompts, options, _USERS_SECONDS)
        tokens = [answer.tokens for answer in answers]
        figures = {"total": sum(tokens) / seconds} | _as_felt(answers)
        return {name: Speed(round(median(tokens)), value) for name, value in figures.items()}

    def _conversations(self, server: Server, options: Json, words: int) -> dict[str, Speed]:
        """They share a system prompt, as the users of one agent do."""
        system, deadline = _filler(words // 4), time.perf_counter() + _USERS_SECONDS
        added = words * self.new_tokens // self.prompt_tokens

        def talk(_: int) -> list[TimedAnswer]:
            conversation = Conversation(server, options, deadline, system)
            lengths = words - words // 4, *[added] * (self.turns - 1)
            return [conversation.ask(_story(length)) for length in lengths]

        with ThreadPoolExecutor(self.users) as threads:
            talks = list(threads.map(talk, range(self.users)))
        later = [answer for answers in talks for answer in answers[1:]]
        figures = {"first token, opening": 1000 * median(answers[0].first for answers in talks)}
        figures |= _as_felt(later)
        if (share := cached_share(later)) is not None:
            figures["cached"] = 100 * share
        tokens = round(median(answer.prompt for answer in later))
        return {name: Speed(tokens, value) for name, value in figures.items()}


def _as_felt(answers: Sequence[TimedAnswer]) -> dict[str, float]:
    waits = sorted(answer.first for answer in answers)
    return {
        "each": median(generation_speed([answer]) for answer in answers),
        "first token, median": 1000 * median(waits),
        "first token, 95th percentile": 1000 * waits[math.ceil(0.95 * len(waits)) - 1],
    }


def _filler(words: int) -> str:
    """A new beginning each time, which no prompt cache has seen."""
    filler = (_WORDS[index % len(_WORDS)] for index in range(words))
    return " ".join([str(secrets.randbelow(9 * 10**7) + 10**7), *filler])


def _story(words: int) -> str:
    return f"{_filler(words)}\nWrite a very long story."


def _rate(timings: list[tuple[int, float]]) -> Speed:
    if not (usable := [(count, seconds) for count, seconds in timings if min(count, seconds) > 0]):
        raise Failure("it handled too few tokens to be timed")
    speed = median(count / seconds for count, seconds in usable)
    return Speed(round(median(count for count, _ in usable)), speed)


class _Client:
    def __init__(self, job: TimeService) -> None:
        self.job, self.key = job, read_key(job.key_file)
        # Not in the OpenAI API, though llama.cpp, vLLM and MAX take it.
        self.endless: Json = {"ignore_eos": True}

    def words_for(self, tokens: int) -> int:
        """Find about as many words as make `tokens`, or as the service takes."""
        # The first request is the only one whose template comes from no cache.
        _, few, more = (self.send(words).read for words in (0, _FIRST_WORDS, 2 * _FIRST_WORDS))
        each = max((more - few) / _FIRST_WORDS, 1)
        words = max(_FIRST_WORDS + int((tokens - few) / each), _FIRST_WORDS)
        while words > _FIRST_WORDS:
            try:
                self.send(words)
            except _Refused:
                words //= 2
            else:
                return words
        return _FIRST_WORDS

    def send(self, words: int, new_tokens: int = 1) -> Timing:
        job = self.job
        if not is_held_by(job.run_id):
            raise Failure("the run that asked for it has ended")
        path, body = question(job.task, job.model)
        if job.task == "chat":
            message = {"role": "user", "content": _story(words)}
            body |= {"messages": [message], "max_tokens": new_tokens}
            body |= self.endless if new_tokens > 1 else {}
        elif job.task == "embed":
            body |= {"input": _filler(words)}
        else:
            body |= {"documents": [_filler(words)]}
        started = time.perf_counter()
        status, answer = request(job.port, path, body, self.key, _SECONDS)
        seconds = time.perf_counter() - started
        if status not in (0, 200) and body.keys() & self.endless:
            self.endless = {}
            return self.send(words, new_tokens)
        if status != 200:
            raise (_Refused if status else Failure)(f"it gave no answer: {status} {answer[:300]}")
        return Timing(seconds, *_counts(answer))


class _Refused(Failure):
    pass


def _counts(answer: str) -> tuple[int, int]:
    try:
        usage = json.loads(answer)["usage"]
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        read = usage.get("prompt_tokens") or usage["total_tokens"]
        return read - cached, usage.get("completion_tokens") or 0
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Failure("its answers do not count their tokens, so it cannot be timed") from None
