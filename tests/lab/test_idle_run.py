from support.crowd import (
    commands_of_an_idle_run,
    crowd,
    requests_so_far,
    trust,
    trusted_registry,
)
from support.rig import pid

STOPPED_MIDWAY = """
from pyinfra.operations import server
from sparkform.roles import current_node, platform, serving
platform(current_node())
server.shell("systemctl stop sparkform-tiny-0", _sudo=True)
serving(current_node())
"""


def test_an_idle_run_takes_one_command_and_no_request(rig):
    host = rig.host("a")
    with trusted_registry(rig) as registry:
        trust(host, registry)
        rig.declare(a=crowd(rig, registry, services=3, images=2))
        rig.apply()
        before = requests_so_far(rig, registry)
        assert commands_of_an_idle_run(rig, host) == 1
        assert requests_so_far(rig, registry) == before > 0

    # What was read before an owner's own operation is not used after it.
    (rig.folder / "deploy.py").write_text(STOPPED_MIDWAY)
    assert "start tiny-0" in rig.apply()
    assert pid(host, "sparkform-tiny-0")
