"""Conversations on two replicas, with real llama-servers and default keys."""

import json
from random import Random

from support.clients import GATEWAY, KEY, ask
from support.crowd import tiny_model
from support.rig import BABBLE


def test_later_turns_read_only_what_is_new(rig):
    def text(length):
        return "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=length))

    def turn(messages, length):
        """Give the tokens of its prompt, and those that the server read."""
        messages.append({"role": "user", "content": text(length)})
        body = {"model": "chat", "messages": messages, "max_tokens": 4}
        usage = json.loads(ask(a, "/v1/chat/completions", body)[1])["usage"]
        messages.append({"role": "assistant", "content": text(8)})
        tokens = usage["prompt_tokens"]
        return tokens, tokens - usage["prompt_tokens_details"]["cached_tokens"]

    chat = {"model": tiny_model(rig, 0), "args": ["--threads", "1"]} | BABBLE
    replica = {"gateway": GATEWAY, "services": {"chat": chat}}
    rig.declare(a=replica, b=replica)
    a, chance = rig.host("a"), Random(0)
    rig.apply(KEY=KEY)
    system = {"role": "system", "content": text(300)}
    team = [[system] for _ in range(6)]
    first = sum(turn(messages, 900)[0] for messages in team)
    # In a changing order, so that requests which merely alternate would meet both replicas.
    later = [turn(messages, 100) for _ in range(3) for messages in chance.sample(team, 6)]
    assert sum(read for _, read in later) <= 1.25 * (sum(size for size, _ in later[-6:]) - first)

    for host in rig.report("status").values():
        assert [one["cached"] > 0.5 for one in host["services"] if one["name"] == "chat"] == [True]
    results = rig.report("bench", "--users", "3", "--turns", "3", "-l", a.name)[a.name]["results"]
    found = {result["test"].removesuffix(", 3 users, 3 turns"): result for result in results}
    assert found["cached"]["value"] > 75 and found["first token, median"]["unit"] == "ms"
