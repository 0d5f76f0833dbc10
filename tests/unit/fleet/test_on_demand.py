import pytest

from support.fleets import TINY


def check(folder, sparkform, boot, *sleepers, host="gateway: {}"):
    """Sizes are in GiB. 19 are left beside the reserve and a gateway."""
    starts = [(size, "boot") for size in boot] + [(size, "on-demand") for size in sleepers]
    services = (
        f"m{n}: {{model: {TINY}, memory: {size} GiB, start: {start}}}"
        for n, (size, start) in enumerate(starts)
    )
    folder.host(f"memory: {{total: 29 GiB}}, services: {{{', '.join(services)}}}, {host}")
    status, output, errors = sparkform("check")
    return status, output + errors


@pytest.mark.parametrize(
    ("boot", "sleepers", "status", "said"),
    [
        ([9], [10, 10, 10], 0, "on demand, in 10.0 GiB: m1, m2, m3; each fits by itself"),
        ([], [9, 9, 9], 0, "any 2 fit together"),
        ([], [9, 9], 0, "all fit together"),
        ([], [15, 9, 6, 4], 0, "these also fit together: m1 + m2 + m3; m0 + m3"),
        ([], [15] + [3] * 20, 0, "up to 6 of the smaller ones"),
        ([9], [5, 11], 2, "11.0 GiB for m2 + 2.0 GiB for the gateway + 8.0 GiB for the reserve"),
        ([9], [5, 11], 2, "give m2 `memory: 10.0 GiB`"),
        ([12, 12], [], 2, "give m0 and m1 `start: on-demand`\n"),
    ],
)
def test_each_sleeper_must_fit_beside_those_that_boot(
    folder, sparkform, boot, sleepers, status, said
):
    found, output = check(folder, sparkform, boot, *sleepers)
    assert found == status and said in output


def test_a_remedy_is_offered_only_if_it_is_enough(folder, sparkform):
    assert "give m1" not in check(folder, sparkform, [2], 20, 19)[1]
    assert "and the host `gateway: {}`" in check(folder, sparkform, [12, 12], host="")[1]
    assert "on-demand" not in check(folder, sparkform, [19.5, 12], host="")[1]


def test_check_names_what_no_gateway_routes(folder, sparkform):
    folder.write(f"hosts: {{a: {{gateway: {{}}}}, b: {{services: {{chat: {{model: {TINY}}}}}}}}}")
    assert "no gateway routes to chat, since b has no `gateway`" in sparkform("check")[1]
