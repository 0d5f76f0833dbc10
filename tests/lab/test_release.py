"""A fleet that a release converged passes to this code, with no download or needless restart."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from support import release
from support.apps import notes_at, publish_notes
from support.clients import chat
from support.crowd import tiny_service, trust, trusted_registry
from support.rig import CHAT, PORT, pid, post, send, service, show, until

A, B = "spark-a", "spark-b"
KEY = "release-key-5c1e"
KEYED, WORKER = "sparkform-keyed.service", "sparkform.rpc.chat.50052.service"
# It runs in pyinfra's process, so it sees the code that really converges the hosts.
DEPLOY = """
from pathlib import Path
import sparkform.roles
Path("ran").write_text(f"{sparkform.__file__}\\n{sparkform.roles.__file__}")
sparkform.roles.converge()
"""
# Room for the programs that run on a host, which may be sent again, but not for a build.
MAY_RECEIVE = 2 * 2**20


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    return release.unpack(tmp_path_factory.mktemp("release"), release.COMMIT)


def ran_from(rig, folder):
    paths = (rig.folder / "ran").read_text().splitlines()
    return all(Path(path).resolve().is_relative_to(folder.resolve()) for path in paths)


def processes(units):
    return [(show(host, "MainPID", unit), show(host, "InvocationID", unit)) for host, unit in units]


def payload(host):
    """A file that was fetched or unpacked again has another inode or time."""
    find = "find /opt/sparkform/builds /var/lib/sparkform/models -type f ! -name .sparkform.json"
    return sorted(host.run(f"{find} -printf '%p %i %T@\\n'").stdout.splitlines())


def received(rig, host):
    (route,) = json.loads(host.run(f"ip -j route get {rig.lab.gateway}").stdout)
    return int(host.run(f"cat /sys/class/net/{route['dev']}/statistics/rx_bytes").stdout)


def report(rig, verb, **env):
    output = rig.sparkform(verb, "--json", **env)
    return json.JSONDecoder().raw_decode(output, output.index('{\n  "'))[0]


def completion(host, **options):
    return post(host, "/completion", {"prompt": "a", "n_predict": 1}, **options)[0]


def test_this_code_takes_over_what_the_release_converged(released_source, rig, llama_cpp_build):
    assert sum(path.stat().st_size for path in llama_cpp_build.iterdir()) > 2 * MAY_RECEIVE
    rig.declare(
        a={"services": {"chat": service(workers=[B])}},
        b={"services": {"keyed": service(port=PORT + 1, api_key={"env": "KEY"})}},
        links=[{"hosts": [A, B]}],
    )
    rig.lab.cable((A, 0), (B, 1))
    (rig.folder / "deploy.py").write_text(DEPLOY)
    rig.env["KEY"] = KEY
    hosts = a, b = rig.host("a"), rig.host("b")
    units = (a, CHAT), (b, WORKER), (b, KEYED)

    rig.apply(PYTHONPATH=str(released_source))
    assert ran_from(rig, released_source.parent) and rig.hub.requests
    running, files = processes(units), [payload(host) for host in hosts]
    assert all(int(pid) and invocation for pid, invocation in running) and all(files)
    lock = rig.inventory.with_suffix(".lock")
    pins, before = yaml.safe_load(lock.read_text()), {host: received(rig, host) for host in hosts}
    rig.hub.reset_counts()

    restarts = re.findall(r"restart (\w+): (a fix)?", rig.apply())
    assert sorted(restarts) == [("chat", "a fix"), ("keyed", "a fix")]
    assert ran_from(rig, release.ROOT)
    assert all(received(rig, host) - before[host] < MAY_RECEIVE for host in hosts)
    # Each must exit 0, so `plan` finds nothing left to do.
    for verb in ("plan", "status", "verify"):
        fields = release.stored("fields.json")[verb]
        assert list(release.lost(fields, release.shape(report(rig, verb)), verb)) == []
    assert processes(units)[1] == running[1] and [payload(host) for host in hosts] == files
    now = yaml.safe_load(lock.read_text()) | {"format": pins["format"]}
    assert (rig.hub.requests, list(release.lost(pins, now))) == ([], [])

    # The watch knows a process that the release started.
    frozen = send(b, "STOP", WORKER)
    until(lambda: pid(b, WORKER) not in (0, frozen), 120, 2)
    until(lambda: completion(a) == 200, 180, 1)

    # All of them start again with nobody's help.
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda host: host.reboot(), hosts))
    until(lambda: completion(a) == completion(b, port=PORT + 1, key=KEY) == 200, 180, 1)
    assert completion(b, port=PORT + 1) == 401
    # A server can answer before the probe that follows its start has failed.
    until(lambda: all(show(host, "ActiveState", unit) == "active" for host, unit in units))


def test_an_app_and_a_gateway_of_the_last_release_are_taken_over(rig, tmp_path_factory):
    def declare(name):
        gateway = {"listen": "lan", "keys": {"laptop": {"env": "KEY"}}}
        services = {"chat": tiny_service(rig)}
        rig.declare(a={"apps": {name: app}, "gateway": gateway, "services": services})

    source = release.unpack(tmp_path_factory.mktemp("release"), release.LAST)
    (rig.folder / "deploy.py").write_text(DEPLOY)
    rig.env["KEY"] = KEY
    with trusted_registry(rig) as registry:
        trust(host := rig.host("a"), registry)
        app = publish_notes(registry)
        declare("notes")
        rig.apply(PYTHONPATH=str(source))
        assert ran_from(rig, source.parent) and notes_at(host, "old") == ["old"]
        files = payload(host)
        rig.hub.reset_counts()

        rig.apply()
        assert ran_from(rig, release.ROOT) and notes_at(host, "new") == ["old", "new"]
        assert (rig.hub.requests, payload(host)) == ([], files)
        host.reboot()
        assert until(lambda: notes_at(host)) == ["old", "new"]
        until(lambda: chat(host, key=KEY)[0] == 200)
        declare("wiki")
        rig.apply()
        assert notes_at(host) == ["old", "new"]
