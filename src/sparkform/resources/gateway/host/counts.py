"""Count requests from the gateway's log.

Only the log knows how long a stream took, and it has those that end in the old process after a
reload. So no change of routes or keys, and no restart, sets a count back.
"""

import json
import re
from dataclasses import field

from sparkform.agent.paths import GATEWAY, GATEWAY_UNIT
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import exclusively, run, write_note
from sparkform.resources.gateway.host.config import PATHS
from sparkform.resources.gateway.records import Routing

_TEXT = r'"(?:[^"\\]|\\.)*"'
_LINE = re.compile(rf"(?m)^\S+ (\S+) POST ({_TEXT}) ({_TEXT}) (-?\d+) \+?(\d+) ms (\S)\S$")
# As other proxies count a client that left before its answer had ended.
_LEFT = "499"


class Tally(Data):
    key: str
    alias: str
    status: str
    requests: int = 0
    milliseconds: int = 0


class Counts(Data):
    # The journal's, after the last line that was counted.
    cursor: str = ""
    tallies: list[Tally] = field(default_factory=list)


def brought_up_to_date(routing: Routing) -> list[Tally]:
    with exclusively(GATEWAY / "counts.lock"):
        counts = read_note(Counts, path := GATEWAY / "counts.json")
        lines, cursor = log_after(counts.cursor)
        if lines and cursor:
            counts = Counts(cursor, with_lines(counts.tallies, lines, routing))
            write_note(path, encode(counts))
    return counts.tallies


def log_after(cursor: str) -> tuple[str, str]:
    start = f"--after-cursor={cursor}" if cursor else "--since=-1h"
    options = "--quiet", "--boot", "--output=cat", "--show-cursor", start
    shown = run("journalctl", *options, f"_SYSTEMD_UNIT={GATEWAY_UNIT}", check=False).stdout
    lines, _, cursor = shown.rpartition("-- cursor: ")
    return lines, cursor.strip()


def with_lines(tallies: list[Tally], lines: str, routing: Routing) -> list[Tally]:
    """Any name that is no model's counts as none, so a client cannot make up new series."""
    found, names = {(one.key, one.alias, one.status): one for one in tallies}, routing.names
    for key, path, model, status, milliseconds, end in _LINE.findall(lines):
        if path[1:-1] in PATHS:
            has_left = end == "C" or status == "-1"
            alias = names.get(json.loads(model), "")
            labels = "" if key == "-" else key, alias, _LEFT if has_left else status
            tally = found.setdefault(labels, Tally(*labels))
            tally.requests += 1
            tally.milliseconds += int(milliseconds)
    return list(found.values())
