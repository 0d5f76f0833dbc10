from support.crowd import (
    commands_of_an_idle_run,
    crowd,
    requests_so_far,
    trust,
    trusted_registry,
)


def test_an_idle_run_takes_one_command_and_no_request(rig):
    host = rig.host("a")
    with trusted_registry(rig) as registry:
        trust(host, registry)
        rig.declare(a=crowd(rig, registry, services=3, images=2))
        rig.apply()
        before = requests_so_far(rig, registry)
        assert commands_of_an_idle_run(rig, host) == 1
        assert requests_so_far(rig, registry) == before > 0
