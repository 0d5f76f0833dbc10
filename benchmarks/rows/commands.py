"""The SSH commands of a run that changes nothing, and with 10 times the items."""

from contextlib import redirect_stdout
from io import StringIO

from harness.results import times, within
from harness.stage import converged, python

from support.crowd import CONVERGE, commands_of_an_idle_run, crowd

# A count does not vary.
ROUNDS = 1
ROLES = 8


def measure(rounds):
    with converged(1) as (rig, registry), redirect_stdout(StringIO()):
        few = commands_of_an_idle_run(rig, rig.host("a"))
        rig.declare(a=crowd(rig, registry, services=30, images=20))
        python(rig, *CONVERGE)
        many = commands_of_an_idle_run(rig, rig.host("a"))
    return [
        within(f"SSH commands a host, for {ROLES} roles", few, 1),
        times("With 10 times the items", many, "as above", few, 1, "{}"),
    ]
