"""Whatever happens to an app, in whatever order, it has every note that it took.

SPARKFORM_SEQUENCES is how many seeded sequences to run, or FIRST:END for some of them.
"""

import os
import re
from contextlib import suppress
from random import Random

import pytest

from sparkform.agent.protocol import attempt
from support.app_host import Cut, Declared

*_FIRST, _END = map(int, os.environ.get("SPARKFORM_SEQUENCES", "40").split(":"))
SEEDS, STEPS, PARTS = range(*_FIRST, _END), 6, 4
CHOICES = {
    "name": ["notes", "wiki", "diary"],
    "storage": ["root", "disk", "other"],
    "volume": ["data", "db"],
    "image": ["notes:1", "notes:2", "notes:3", "notes:bad"],
    "setting": [0, 1],
    "enabled": [True, False],
    "beside": ["", "/old", "/bad"],
}
FAULTS = "none", "one step", "a full disk", "a kill", "a power cut"


class Sequence:
    def __init__(self, host, seed):
        self.host, self.random, self.told = host, Random(seed), []
        self.history, self.is_paused = [Declared()], False
        host.wipe()
        assert not any(host.apply(Declared())[:2])

    def run(self):
        steps = {self.edit: 10, self.revert: 3, self.remove: 1, self.apply: 2, self.pause: 2}
        steps |= {self.reboot: 2, self.reboot_without_the_disk: 1, self.prune: 1}
        faulty = self.random.randrange(STEPS)
        for number in range(STEPS):
            (step,) = self.random.choices(list(steps), list(steps.values()))
            has_fault = number == faulty or self.random.random() < 0.2
            self.take(step, self.random.choice(FAULTS[1:]) if has_fault else "none")
        self.end()

    def take(self, step, fault):
        host, at, taken = self.host, self.random.randrange(1, 90), []
        self.told.append(f"{step.__name__} with {fault} at {at}")

        def fails(name):
            # Users go on writing all the while.
            self.check()
            taken.append(name)
            if len(taken) == at and fault in ("a kill", "a power cut"):
                raise Cut
            is_full = fault == "a full disk" and len(taken) >= at
            needs_room = name.startswith(("write /var", "write /etc", "write /opt", "cp"))
            return (fault == "one step" and len(taken) == at) or (is_full and needs_room)

        def switch(job):
            host.fails = fails
            outcome = attempt(lambda: job.run(lambda doing: None))
            assert not outcome.crashed, outcome.log
            return outcome.result

        host.switch, host.gate_fails = switch, fails
        with suppress(Cut):
            step()
        host.fails = host.gate_fails = lambda name: False
        del host.switch
        if fault == "a power cut":
            self.reboot()
        host.watch()
        self.check()

    def check(self):
        serving = self.host.serving()
        assert len(serving) <= 1 and all(self.host.read(f) == self.host.notes for f in serving)
        self.host.write()

    def end(self):
        """With its disk back and sound files, it runs again, or the run names both folders."""
        host = self.host
        host.reboot()
        host.pause(False)
        host.prune()
        last = next(one for one in reversed(self.history) if one.name)
        last = last._replace(image="notes:3", enabled=True, beside="")
        self.told.append(f"at last {last}")
        run = host.apply(last)
        if run.refusals:
            live = [f for f in host.root.glob("*/*/volumes/*/*/") if host.read(f) == host.notes]
            assert str(host.folder(last)) in run.refusals[0]
            # What was written while the disk was away lies under its mount point.
            named = (str(folder).replace("/hidden/", "/disk/") for folder in live)
            assert any(re.search(rf"{re.escape(f)}[, ]", run.refusals[0]) for f in named)
        else:
            assert all(outcome.is_as_asked for outcome in run.outcomes.values())
            assert host.serving() == [host.folder(last)]
            self.check()

    def edit(self):
        keys = self.random.sample(list(CHOICES), self.random.choice([1, 1, 2, 3]))
        changes = {key: self.random.choice(CHOICES[key]) for key in keys}
        last = next(one for one in reversed(self.history) if one.name)
        self.declare(last._replace(**{"enabled": True} | changes))

    def revert(self):
        self.declare(self.history[-2:][0])

    def remove(self):
        self.declare(self.history[-1]._replace(name=""))

    def declare(self, declared):
        self.history.append(declared)
        self.told.append(str(declared))
        self.apply()

    def apply(self):
        self.host.apply(self.history[-1])

    def pause(self):
        self.is_paused = not self.is_paused
        self.host.pause(self.is_paused)
        self.apply()

    def reboot(self):
        self.host.reboot()

    def reboot_without_the_disk(self):
        self.host.reboot(with_disk=False)

    def prune(self):
        self.host.prune()


@pytest.mark.parametrize("part", range(PARTS))
def test_no_order_of_edits_and_faults_loses_a_note(host, part):
    for seed in SEEDS[part::PARTS]:
        sequence = Sequence(host, seed)
        try:
            sequence.run()
        except Exception as error:
            error.add_note("\n".join([f"SPARKFORM_SEQUENCES={seed}:{seed + 1}", *sequence.told]))
            raise
