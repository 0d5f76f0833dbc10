"""Runs on a lab host. It reads an order as JSON, holds conversations, and prints their times."""

import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

sys.path.insert(0, "/opt/sparkform/onhost.pyz")

from sparkform.agent.system import Failure
from sparkform.verbs.bench.host.streams import Conversation, Server

ORDER = json.load(sys.stdin)
# One token each.
WORDS = (
    "the",
    "river",
    "ran",
    "past",
    "an",
    "old",
    "mill",
    "under",
    "green",
    "hills",
    "and",
    "stone",
)
QUESTION, ANSWER, TURNS = 48, 16, 2
CHANCE = random.Random(ORDER["seed"])


def text(tokens):
    return " ".join(CHANCE.choices(WORDS, k=tokens)) + "\nWrite a long story about these words."


def ask(conversation, prompt):
    """A request that fails never gets its answer."""
    try:
        return conversation.ask(prompt).last
    except Failure as failure:
        print(failure, file=sys.stderr)
        return float("inf")


server, options = Server(ORDER["port"], "chat", None), {"max_tokens": ANSWER, "temperature": 0}
system, deadline = text(ORDER["tokens"] // 4), time.perf_counter() + 3000
team = [Conversation(server, options, deadline, system) for _ in range(ORDER["people"])]
for person in team:
    ask(person, text(ORDER["tokens"] * 3 // 4))
found = {"in turns": fmean(ask(person, text(QUESTION)) for person in team * TURNS)}
with ThreadPoolExecutor(len(team)) as threads:
    rounds = (threads.map(ask, team, [text(QUESTION) for _ in team]) for _ in range(TURNS))
    found["at once"] = fmean(seconds for times in rounds for seconds in times)
print(json.dumps(found))
