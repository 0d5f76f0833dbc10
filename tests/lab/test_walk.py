"""A seeded random walk through edits and faults. SPARKFORM_WALK is STEPS, or STEPS:SEED."""

import os
import time

import pytest

from support.crowd import trusted_registry
from support.walk import Walk

STEPS, _, SEED = os.environ.get("SPARKFORM_WALK", "6").partition(":")


@pytest.fixture
def registry(rig):
    with trusted_registry(rig) as registry:
        yield registry


def test_every_service_comes_back_and_every_file_and_note_stays(rig, registry):
    walk, taken = Walk(rig, registry, seed := int(SEED or 1)), []
    for number in range(1, int(STEPS) + 1):
        name, take = walk.step()
        taken.append(name)
        print(f"{time.strftime('%T')} step {number}: {name}", flush=True)
        try:
            take()
            walk.check()
        except Exception as error:
            error.add_note(f"SPARKFORM_WALK={number}:{seed} repeats it: {', '.join(taken)}")
            for host in walk.hosts.values():
                print(
                    host.name, host.run("journalctl -q -n 60 -u 'sparkform*'", check=False).stdout
                )
            raise
