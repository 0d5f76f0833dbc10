from types import SimpleNamespace

import pytest

from sparkform.resources.machine.platform import hazards
from sparkform.verbs.updates.desired import waves_of
from sparkform.verbs.updates.facts import guess_kernels, parse_simulation
from support.fleets import TINY

FLEET = f"""
hosts:
  "@local":
  worker:
  alone:
  head: {{services: {{one: {{model: {TINY}, workers: [worker]}}}}}}
  other: {{services: {{two: {{model: {TINY}, workers: [worker]}}}}}}
  linked:
links:
  - hosts: [head, worker, other]
  - hosts: [alone, linked]
"""
SIMULATION = """Calculating upgrade...
Remv linux-image-6.11.0-1016-nvidia [6.11.0-1016.16]
Inst libcuda1 [580.142-0ubuntu1] (580.173.02-0ubuntu1 NVIDIA:24.04 [arm64]) [driver:arm64 ]
Inst lldpd (1.0.18-1build3 Ubuntu:24.04/noble [arm64])
Conf lldpd (1.0.18-1build3 Ubuntu:24.04/noble [arm64])
"""


def test_hosts_that_serve_together_update_together_and_the_controller_last(folder):
    fleet = folder.write(FLEET).load()
    group = "worker", "head", "other"
    assert waves_of(fleet) == [group, ("alone",), ("linked",), ("@local",)]
    assert waves_of(fleet, unfinished=["linked"])[:2] == [("linked",), group]


def test_apts_simulation_reads_as_one_line_a_package():
    assert list(map(str, parse_simulation(SIMULATION))) == [
        "remove linux-image-6.11.0-1016-nvidia 6.11.0-1016.16",
        "upgrade libcuda1 580.142-0ubuntu1 -> 580.173.02-0ubuntu1",
        "install lldpd 1.0.18-1build3",
    ]


@pytest.mark.parametrize(
    ("driver", "release", "cma_free", "signs"),
    [
        ("580.173.02", "7.5.0", 69320, []),
        ("580.178.04", "7.5.0", 9700000, ["kho=off"]),
        ("595.58.03", "7.4.0", 0, ["595 unsupported", "slow links"]),
    ],
)
def test_known_hazards_are_named(folder, driver, release, cma_free, signs):
    found = SimpleNamespace(
        meminfo={"CmaTotal": 131072, "CmaFree": cma_free},
        versions={"kernel": "7.0.0-1019-nvidia", "driver": driver},
        identity=SimpleNamespace(is_spark=True, release=release),
    )
    named = list(hazards.of_platform(folder.write(FLEET).nodes()["head"], found).values())
    assert all(sign in str(hazard) for sign, hazard in zip(signs, named, strict=True))


@pytest.mark.parametrize(
    ("running", "wants_reboot", "pinned", "kernels"),
    [
        ("7.0", False, None, ["7.0"]),
        ("6.17", True, None, ["7.0"]),
        ("6.17", False, None, ["6.17", "7.0"]),
        ("6.17", True, "6.17", ["6.17", "7.0"]),
    ],
)
def test_with_no_boot_menu_an_older_kernel_may_boot_again(running, wants_reboot, pinned, kernels):
    assert guess_kernels(["6.11", "6.17", "7.0"], running, wants_reboot, pinned) == kernels
