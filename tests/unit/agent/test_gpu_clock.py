import pytest

from sparkform.agent.gpu_clock import judge, parse

STUCK, HEALTHY = "96, 702, 0x0000000000000000\n", "96, 2405, 0x0000000000000000\n"


@pytest.mark.parametrize("output", [STUCK, "96, 702, [N/A]", "0, 208, 0x1\n" * 5 + STUCK])
def test_a_busy_gpu_at_a_low_clock_is_told_to_unplug(output):
    cause, cure = judge(parse(output))
    assert "96% busy at only 702 MHz" in cause
    assert "unplug the power supply" in cure


@pytest.mark.parametrize(
    "output",
    [
        HEALTHY,
        pytest.param("0, 208, 0x0000000000000000", id="idle"),
        pytest.param("96, 208, 0x0000000000000001", id="just gone idle"),
        pytest.param("96, 702, 0x0000000000000002", id="capped, and the driver says so"),
        pytest.param("96, 1995, 0x0000000000000000", id="capped against heat, with no reason"),
        pytest.param(STUCK + HEALTHY * 2, id="ramping up"),
        "[N/A], [N/A], [N/A]",
        "No devices were found",
        "",
    ],
)
def test_other_clocks_are_not_flagged(output):
    assert judge(parse(output)) is None


def test_a_hot_gpu_is_not_told_to_unplug():
    _, cure = judge(parse("96, 702, 0x0000000000000048"))
    assert "too hot" in cure
    assert "unplug" not in cure
