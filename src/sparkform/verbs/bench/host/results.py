"""The host's last result of each benchmark, with what it ran on."""

import os
import time

from sparkform.agent.paths import STATE
from sparkform.agent.protocol import Data, Request
from sparkform.agent.system import read_json, write_json

RESULTS = STATE / "bench.json"


class LastResult(Data):
    value: float
    date: str
    changed: list[str]


class KeepResults(Request[dict[str, LastResult]]):
    """Keep `values`, and give for each the one that it replaces, and what has changed since."""

    values: dict[str, float]
    setting: dict[str, str]

    def run(self) -> dict[str, LastResult]:
        setting, last = {"kernel": os.uname().release, **self.setting}, {}
        try:
            stored = read_json(RESULTS).get("results", {})
        except ValueError:
            stored = {}
        for name, value in self.values.items():
            if old := stored.get(name):
                pairs = ((key, old["setting"].get(key, now), now) for key, now in setting.items())
                changed = [f"{key} {then} -> {now}" for key, then, now in pairs if then != now]
                last[name] = LastResult(old["value"], old["date"], changed)
            stored[name] = {"value": value, "date": time.strftime("%Y-%m-%d"), "setting": setting}
        write_json(RESULTS, {"format": 1, "results": stored})
        return last
