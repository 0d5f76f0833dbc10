"""A run that changes nothing on 16 hosts, and again with 50 ms of round trip."""

from contextlib import ExitStack
from functools import partial

from harness.relay import Relay
from harness.results import times
from harness.stage import converged, idle_run, plain_inventory, pyinfra_true
from harness.timing import interleave

ROUNDS = 21
HOSTS = 16
ROUND_TRIP = 0.05


def measure(rounds):
    with converged(HOSTS) as (rig, _), ExitStack() as relays:
        near = _compare(rig, rounds, f"Idle run, {HOSTS} hosts")
        ports = {
            host.address: relays.enter_context(
                Relay("127.0.0.1", (host.address, 22), ROUND_TRIP / 2)
            ).port
            for host in rig.lab.hosts.values()
        }
        _divert(rig.lab.ssh_config, ports)
        return [near, _compare(rig, rounds, f"The same, {ROUND_TRIP * 1000:.0f} ms away")]


def _compare(rig, rounds, work):
    plain = plain_inventory(rig, rig.lab.ssh_config)
    seconds = interleave(
        rounds, ours=partial(idle_run, rig), true=partial(pyinfra_true, rig, plain)
    )
    # No target: sixteen lab hosts share the controller's cores, which real ones do not.
    return times(work, seconds["ours"], "pyinfra `true`", seconds["true"])


def _divert(ssh_config, ports):
    """Send SSH for each address through the relay on its port."""
    known_hosts = ssh_config.with_name("known_hosts")
    keys = dict(line.split(" ", 1) for line in known_hosts.read_text().splitlines())
    known_hosts.write_text("".join(f"[127.0.0.1]:{ports[a]} {key}\n" for a, key in keys.items()))
    entries = (f"Host {a}\n    HostName 127.0.0.1\n    Port {port}\n" for a, port in ports.items())
    ssh_config.write_text("".join(entries) + ssh_config.read_text())
