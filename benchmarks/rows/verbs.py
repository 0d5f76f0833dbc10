"""Each verb that an owner types often, on 16 hosts and on one."""

from functools import partial

from harness.results import times
from harness.stage import converged, python
from harness.timing import interleave

ROUNDS = 3
HOSTS = 16
VERBS = (
    *("check", "lock", "render", "connect openai", "plan", "apply -y", "status"),
    *("verify", "logs tiny-0", "prune --dry", "destroy --dry", "restart spark-a/tiny-0"),
)


def measure(rounds):
    one, many = (_seconds(hosts, rounds) for hosts in (1, HOSTS))
    # No target: lab hosts share the controller's cores, which real ones do not.
    return [times(f"`{verb}`, {HOSTS} hosts", many[verb], "1 host", one[verb]) for verb in VERBS]


def _seconds(hosts, rounds):
    def run(rig, verb):
        return python(rig, "sparkform", *verb.split()).seconds

    # With no gateways, since the checks among sixteen of them would fill the lab's cores.
    with converged(hosts) as (rig, _):
        return interleave(rounds, **{verb: partial(run, rig, verb) for verb in VERBS})
