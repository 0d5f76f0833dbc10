"""The keys of `system`: what is refused, what is budgeted, and what is planned."""

import pytest

from sparkform.agent.records import Changed
from sparkform.fleet.budget import budget_of
from sparkform.resources.machine.system.facts import SystemFacts
from sparkform.resources.machine.system.plan import plan
from support.facts import GIB, lines_of

SWAP, FREE = "sysctl.vm.swappiness", "sysctl.vm.min_free_kbytes"


def node_with(folder, keys):
    return folder.host(f"system: {{{keys}}}").nodes()["a"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("gpu_clock_max: 2.2", "not a clock rate"),
        ("sysctl: {net.ipv6.conf.all.disable_ipv6: 1}", "could cut the connection"),
        ("sysctl: {fs.file-max: 100}", "could cut the connection"),
        ("sysctl: {kernel.modules_disabled: 1}", "cannot be undone"),
        ("sysctl: {vm.drop_caches: 3}", "is an action"),
        ("sysctl: {vm.overcommit_memory: 2}", "no further program"),
        ("sysctl: {vm.min_free_kbytes: 1G}", "not a whole number"),
        ("sysctl: {vm.nr_hugepages: '010'}", "not a whole number"),
        ("sysctl: {../etc/passwd: 1}", "not the name of a sysctl"),
        ("kernel_args: [quiet, net.ifnames=0]", "coming back on the network"),
        ("kernel_args: hugepages=100", "cannot count"),
        ("kernel_args: ['a=$(reboot)']", "not an argument of the kernel"),
        ("hold: ['nvidia-*']", "not an apt package"),
    ],
)
def test_refusals(folder, keys, cause):
    problem = folder.host(f"system: {{{keys}}}").problem()
    assert cause in problem.cause and problem.place.line == 2


@pytest.mark.parametrize(
    ("sysctl", "taken"),
    [
        ("vm.swappiness: 10", 0),
        ("vm.min_free_kbytes: 1048576", GIB),
        ("vm.nr_hugepages: 1024", 2 * GIB),
    ],
)
def test_a_sysctl_that_takes_memory_comes_out_of_the_budget(folder, sysctl, taken):
    whole = budget_of(node_with(folder, "")).capacity
    assert budget_of(node_with(folder, f"sysctl: {{{sysctl}}}")).capacity == whole - taken


def test_one_that_takes_it_all_is_refused(folder, sparkform):
    node_with(folder, "sysctl: {vm.nr_hugepages: 60000}")
    status, _, errors = sparkform("check")
    assert status == 2 and "lower vm.nr_hugepages under `system.sysctl`" in errors


@pytest.mark.parametrize(
    ("keys", "found", "lines"),
    [
        ("", SystemFacts(), []),
        (
            "sysctl: {vm.swappiness: 10}",
            SystemFacts(now={SWAP: "60"}),
            [f"set system.{SWAP} from 60 to 10"],
        ),
        (
            "sysctl: {vm.swappiness: 10}",
            SystemFacts({SWAP: Changed("60", "10")}, now={SWAP: "10"}),
            [],
        ),
        (
            "sysctl: {vm.swappiness: 10}",
            SystemFacts({SWAP: Changed("60", "10")}, drift={SWAP: "it is 5"}, now={SWAP: "5"}),
            [f"set system.{SWAP} to 10 again: it is 5"],
        ),
        ("", SystemFacts({SWAP: Changed("60", "10")}), [f"put system.{SWAP} back as it was found"]),
        (
            "headless: true",
            SystemFacts(now={"headless": "graphical.target"}),
            ["set system.headless to true; it takes a reboot, which `sparkform ota` does"],
        ),
        ("hold: absent", SystemFacts(obstacles={"hold.absent": "it is not installed"}), []),
    ],
)
def test_plans(folder, keys, found, lines):
    made = plan(node_with(folder, keys), found)
    assert lines_of(made) == lines and not made.problems


@pytest.mark.parametrize(("now", "is_late"), [("45056", True), ("2097152", False)])
def test_memory_is_freed_before_a_switch_and_taken_after_it(folder, now, is_late):
    node, found = (
        node_with(folder, "sysctl: {vm.min_free_kbytes: 1048576}"),
        SystemFacts(now={FREE: now}),
    )
    assert [bool(plan(node, found, late).steps) for late in (False, True)] == [not is_late, is_late]
