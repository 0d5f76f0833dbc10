"""The fault campaign. SPARKFORM_FAULTS is `all`, or a pattern for the names of faults."""

import os
import re
from contextlib import closing, contextmanager
from functools import cache

import pytest

from support.campaign import FLEETS, RUNS, Stock
from support.containers import serving_registry
from support.faults import OTHER_FAULTS, StubbornHub, kills
from support.registry import layer
from support.rig import Rig

CHOICE = os.environ.get("SPARKFORM_FAULTS", "all")
# Only a run shows what the operations are, so each test takes a share of the faults.
SHARES = 24 if CHOICE == "all" else 1


@pytest.fixture(scope="module")
def bare(lab, llama_cpp_build, tmp_path_factory):
    """Gives a fleet of a kind, on hosts fresh from their image."""
    new_folder = tmp_path_factory.mktemp
    with serving_registry(lab.gateway, new_folder("registry"), layer({})) as registry:
        stock = Stock(llama_cpp_build, registry, new_folder("stock"))

        @contextmanager
        def fleet(kind):
            with (
                StubbornHub(lab.gateway) as hub,
                closing(Rig(lab, hub, llama_cpp_build, new_folder("fleet"))) as rig,
            ):
                yield kind(rig, stock)

        yield fleet


@pytest.fixture(scope="module")
def undisturbed(bare):
    @cache
    def outcomes(kind):
        with bare(kind) as fleet:
            return {run: fleet.undisturbed(run) for run in RUNS}

    return outcomes


def chosen(undisturbed):
    operations = {fleet: undisturbed(fleet)["first"].operations for fleet in FLEETS}
    faults = [*OTHER_FAULTS, *kills(operations)]
    return [fault for fault in faults if CHOICE == "all" or re.search(CHOICE, str(fault))]


@pytest.mark.parametrize("share", range(SHARES))
def test_a_first_run_and_an_upgrade_survive(bare, undisturbed, subtests, share):
    faults = chosen(undisturbed)
    assert len(faults) >= SHARES
    for fault in faults[len(faults) * share // SHARES : len(faults) * (share + 1) // SHARES]:
        with subtests.test(str(fault)), bare(fault.fleet) as fleet:
            for run in RUNS:
                fleet.survive(run, fault, undisturbed(fault.fleet))
