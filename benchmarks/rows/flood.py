"""Other models and other keys, while over 1,000 requests wait for one model.

The gateway is the real one, on loopback. The engine is a stand-in that computes nothing, since a
real one on the same cores would slow the other model with no fault of the gateway's.
"""

import resource
import threading
import time
from statistics import median

import pytest
from harness.results import Result, within

from support.gateway import Served, load_of, outcome, short_root
from support.rig import until

ROUNDS = 5
WAITING, SLOTS, ANSWER_SECONDS, SAMPLES = 1000, 4, 0.1, 21
# So that as many still wait when the measuring ends.
SENT = WAITING + 250


def first_token(served, size):
    def one():
        start = time.perf_counter()
        assert outcome(served.send("other", key=1, size=size))[0] == 200
        return 1000 * (time.perf_counter() - start)

    return median(one() for _ in range(SAMPLES))


def flood(served, size):
    """Give the other model's times, the answers that a second key waited for, and the failures."""
    idle, engine, is_measured = first_token(served, size), served.engine, threading.Event()

    def answer():
        while not is_measured.wait(ANSWER_SECONDS / SLOTS):
            engine.releases.release()

    engine.releases, engine.held = threading.Semaphore(0), []
    sent = [served.send(size=size, hold="batch") for _ in range(SENT)]
    until(lambda: sum(load_of()) == SENT, 120, 0.05)
    (answering := threading.Thread(target=answer)).start()
    try:
        busy, before = first_token(served, size), len(engine.held)
        sent.append(served.send(key=1, size=size, hold="second"))
        until(lambda: "second" in engine.held, 60, 0.005)
        waited_for = engine.held.index("second") - before + 1
        assert load_of()[1] >= WAITING, "the machine is too busy for this row"
    finally:
        is_measured.set()
        answering.join()
    engine.releases.release(len(sent))
    failed = sum(outcome(one)[0] != 200 for one in sent)
    for one in sent:
        one.close()
    return idle, busy, waited_for, failed


def measure(rounds):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    results = []
    with (
        pytest.MonkeyPatch.context() as patch,
        short_root(patch) as root,
        Served(root, ("chat", "other"), ("batch", "second"), SLOTS) as served,
    ):
        served.open()
        served.open("other")
        for size, kind in ((100, "small requests"), (100_000, "requests of 100 kB")):
            found = [flood(served, size) for _ in range(rounds)]
            idle, busy, waited, failed = zip(*found, strict=True)
            added = median(busy) - median(idle)
            times = f"{median(busy):.1f} ms", f"idle: {median(idle):.1f} ms", f"{added:+.1f} ms"
            work = f"Another model's first token, while 1,000 {kind} wait"
            results += [
                Result(work, *times, "at most +10 ms", added <= 10),
                within("Answers that a second key waits for", max(waited), SLOTS),
                within("Those of the flood that fail", sum(failed), 0),
            ]
    return results
