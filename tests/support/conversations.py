"""A team's conversations with a llama-server, as token ids, so that each length is exact."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sparkform.agent.network import request

# The first ids of a random model are control and byte tokens. Two of them start its messages.
USER, ASSISTANT, FIRST_WORD = 1, 2, 259
_STARTS = [{"role": "user", "delimiter": "<s>"}, {"role": "assistant", "delimiter": "</s>"}]


class Turn(NamedTuple):
    seconds: float
    # Tokens that the turn added, and tokens that the server read for it.
    new: int
    read: int
    # The server's reply, or None if the request failed.
    reply: dict | None


class Team:
    """Its people share a system prompt, as the users of one agent do."""

    def __init__(self, port, vocabulary, system, answer=32, seed=0):
        self._port, self._answer = port, answer
        self._words, self._chance = range(FIRST_WORD, vocabulary), random.Random(seed)
        self._system, self.histories = self._text(system), {}

    def in_turns(self, people, question):
        return [self.ask(*self._extend(person, question)) for person in people]

    def at_once(self, people, question):
        asked = [self._extend(person, question) for person in people]
        with ThreadPoolExecutor(len(asked)) as clients:
            return list(clients.map(lambda one: self.ask(*one), asked))

    def ask(self, prompt, new=0, **options):
        body = {"prompt": prompt, "n_predict": self._answer, "ignore_eos": True, "seed": 0}
        body |= {"message_delimiters": _STARTS, "return_tokens": True} | options
        began = time.monotonic()
        status, text = request(self._port, "/completion", body, timeout=900)
        reply = json.loads(text) if status == 200 else None
        read = reply["timings"]["prompt_n"] if reply else 0
        return Turn(time.monotonic() - began, new, read, reply)

    def _extend(self, person, question):
        """The last answer comes back changed, as when a template drops the thinking."""
        before = self.histories.get(person, [])
        start = self._text(self._answer) if before else self._system
        self.histories[person] = [*before, *start, USER, *self._text(question - 2), ASSISTANT]
        return self.histories[person], len(start) + question

    def _text(self, length):
        return self._chance.choices(self._words, k=length)


def reread(turns):
    """Give how many times their new tokens these turns read."""
    return sum(turn.read for turn in turns) / sum(turn.new for turn in turns)
