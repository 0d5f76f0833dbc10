"""Read how many tokens a server has drafted since it started, and how many of them it kept."""

import json
from contextlib import suppress
from dataclasses import field

from sparkform.agent.network import metric_values, read_key, request
from sparkform.agent.protocol import Data, Query

_QUESTION = [{"role": "user", "content": "Count from 1 to 30."}]
_TOKENS = 48


class Drafted(Data):
    # None if the server does not say.
    proposed: float | None = None
    acceptance: float | None = None


class ReadDrafted(Query[Drafted]):
    port: int
    model: str
    drafted_metrics: list[str]
    # A counter's name ends in `_total`. Any other gives the share itself.
    accepted_metric: str
    # Whether to put a question to a server that shows no drafted token.
    asks: bool = False
    key: str | None = field(default=None, repr=False)
    key_file: str | None = None

    limit_seconds = 200

    def run(self) -> Drafted:
        key = self.key or read_key(self.key_file)
        if (found := self._read(key)).proposed or not self.asks:
            return found
        body = {"model": self.model, "messages": _QUESTION, "max_tokens": _TOKENS}
        status, text = request(
            self.port, "/v1/chat/completions", body | {"ignore_eos": True}, key, 120
        )
        if status != 200:
            return Drafted()
        # An older llama.cpp says so only in its reply.
        with suppress(ValueError, LookupError, TypeError, ZeroDivisionError):
            timings = json.loads(text)["timings"]
            proposed = float(timings.get("draft_n", 0))
            return Drafted(proposed, timings["draft_n_accepted"] / proposed if proposed else None)
        return self._read(key)

    def _read(self, key: str | None) -> Drafted:
        metrics = request(self.port, "/metrics", key=key)[1]
        shown = (list(map(float, metric_values(metrics, [name]))) for name in self.drafted_metrics)
        if not (counts := next(filter(None, shown), None)):
            return Drafted()
        proposed = sum(counts)
        accepted = list(map(float, metric_values(metrics, [self.accepted_metric])))
        if not (proposed and accepted):
            return Drafted(proposed)
        is_count = self.accepted_metric.endswith("_total")
        return Drafted(proposed, sum(accepted) / proposed if is_count else max(accepted))
