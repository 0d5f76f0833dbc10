import pytest

from sparkform.lab import chat_model
from support.rig import answers, service, until
from support.updates import quick_source

A, B = "spark-a", "spark-b"


@pytest.mark.long
def test_three_hosts_download_and_compile_once(rig, llama_cpp_build):
    source = quick_source(llama_cpp_build, rig.folder / "source")
    keys = {"llama_cpp": source, "services": {"chat": service()}}
    rig.declare(**dict.fromkeys("abc", keys), links=[{"hosts": [A, B]}])
    rig.lab.cable((A, 0), (B, 0))
    hosts = [rig.host(letter) for letter in "abc"]
    for host in hosts:
        host.put(
            "/usr/local/bin/cmake",
            '#!/bin/sh\ntouch /run/compiled\nexec /usr/bin/cmake "$@"\n',
            0o755,
        )
    rig.apply()

    size = chat_model().stat().st_size
    assert size <= rig.hub.bytes_served <= 1.02 * size
    assert sum(host.run("ls /run/compiled", check=False).returncode == 0 for host in hosts) == 1
    over_link = hosts[1].run("cat /sys/class/net/en[pP]*np0/statistics/rx_bytes").stdout.split()
    assert sum(map(int, over_link)) > size
    assert all(map(answers, hosts))
    until(lambda: not hosts[0].run("ss -Hltnp | grep python", check=False).stdout, 10)


def test_the_offer_admits_only_the_runs_hosts_and_a_lost_peer_falls_back_to_the_hub(rig):
    keys = {"services": {"chat": service()}}
    rig.declare(d=keys, a=keys, b=keys)
    a, b, c, d = map(rig.host, "abcd")
    d.power_off()
    rig.sparkform("lock")
    rig.hub.stall_after = 2**20
    controller = rig.start("sparkform", "apply", "-y")
    until(lambda: "Q8_0: waiting for spark-a" in rig.output())
    for port in a.run("ss -Hltnp | awk '/python/ {print $4}' | cut -d: -f2").stdout.split():
        ask = f"curl -ks -o /dev/null -w '%{{http_code}}' https://{a.address}:{port}/x"
        assert (b.run(ask).stdout, c.run(ask, check=False).stdout) == ("403", "000")

    a.run("systemctl kill --signal=SIGKILL 'sparkform.job.models-*'")
    rig.hub.stall_after = None
    assert controller.wait(120) == 1
    assert "spark-a failed" in rig.output() and "spark-d failed: unreachable" in rig.output()
    assert answers(b)
