import pytest

from sparkform.lab import chat_model
from support.rig import answers, service, until
from support.updates import quick_source

A, B = "spark-a", "spark-b"


@pytest.mark.long
@pytest.mark.real_model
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
