"""A server of several ranks, of which sparkform knows nothing. Every rank opens its port."""

import os
import sys
from pathlib import Path

from engine_core import Engine, listen


def answer(method, path, headers, body):
    if path != "/health" and headers["Authorization"] != f"Bearer {key}":
        return 401, b"{}"
    return engine.answer(method, path, body)


model, host, port, key_file, place, meeting = sys.argv[1:]
key = Path(key_file).read_text().strip()
head, _, group_port = meeting.rpartition(":")
engine = Engine(int(place), int(os.environ["WORLD"]), head, int(group_port))
listen(host, int(port), answer)
engine.run(model)
