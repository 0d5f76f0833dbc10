"""Requests that drive a server to the most memory that its settings allow."""

import math
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gpu_server import Server

from sparkform.agent.system import Failure, Json, tail
from sparkform.engines.llama_cpp.settings import Settings
from support.conversations import FIRST_WORD

EVICTION = "removing oldest entry"
MOST_SHORT_ROUNDS = 200
# Tokens of each later question, and of each answer.
TURN = 32


class Load:
    def __init__(self, server: Server, settings: Settings, vocabulary: int) -> None:
        self._server, self._settings = server, settings
        self._words, self._chance = range(FIRST_WORD, vocabulary), random.Random(0)
        self.timings: list[Json] = []

    @property
    def phases(self) -> dict[str, Callable[[], None]]:
        """The worst case is a full prompt cache while every slot holds all its checkpoints."""
        return {
            "short conversations fill the prompt cache": self._fill_prompt_cache,
            "every slot fills its context": self._fill_slots,
            "conversations of mixed lengths queue": self._churn,
            "the prompt cache fills again": self._fill_prompt_cache,
            "every slot fills again": self._fill_slots,
        }

    def chat(self) -> Json:
        """Broken kernels give NaN, which arrives as null, or one token over and over."""
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": TURN, "seed": 0}
        reply = self._server.post("/v1/chat/completions", body | {"logprobs": True})
        tokens = reply["choices"][0]["logprobs"]["content"]
        finite = all(t["logprob"] is not None and math.isfinite(t["logprob"]) for t in tokens)
        distinct = len({token["id"] for token in tokens})
        return {"tokens": len(tokens), "distinct": distinct, "sound": finite and distinct > 1}

    def _fill_prompt_cache(self) -> None:
        """Small entries leave the least of it unused, and displace any large ones."""
        before, slots = self._server.log.count(EVICTION), self._settings.slots
        for _ in range(MOST_SHORT_ROUNDS):
            self._converse([4 * TURN] * slots, turns=2)
            if self._server.log.count(EVICTION) >= before + 3 * slots:
                return
        raise Failure("the prompt cache never filled", tail(self._server.log))

    def _fill_slots(self) -> None:
        self._converse([self._share] * self._settings.slots, turns=3)

    def _churn(self) -> None:
        count = 2 * self._settings.slots
        lengths = [self._chance.randint(6 * TURN, self._share) for _ in range(count)]
        self._converse(lengths, turns=3)

    @property
    def _share(self) -> int:
        return self._settings.longest - 1

    def _converse(self, lengths: list[int], turns: int) -> None:
        """All at once. Each conversation ends at its length."""
        later = 2 * TURN * (turns - 1)
        histories = [self._text(length - later - TURN) for length in lengths]
        with ThreadPoolExecutor(len(lengths)) as clients:
            for _ in range(turns):
                replies = list(clients.map(lambda h: self._server.complete(h, TURN), histories))
                for history, reply in zip(histories, replies, strict=True):
                    history += reply["tokens"] + self._text(TURN)
                    self.timings.append(reply["timings"])

    def _text(self, length: int) -> list[int]:
        return self._chance.choices(self._words, k=length)
