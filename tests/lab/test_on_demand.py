"""More models than fit. SPARKFORM_SWAPS is the number of requests in each round."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from support.clients import GATEWAY, KEY, ask, chat
from support.containers import COMMAND, import_image, server_layer
from support.crowd import tiny_service
from support.rig import MODEL, pid, until

REQUESTS = int(os.environ.get("SPARKFORM_SWAPS", "60"))
# Beside the gateway, any two of these fit, and no three.
MEMORY, CLAIM = {"total": "5.5 GiB", "reserve": "1 GiB"}, "1 GiB"
NAMES = [f"m{number}" for number in range(5)]
# Notes the most servers that there have been at once.
COUNTER = """
import glob, time
most = 0
while True:
    names = []
    for path in glob.glob("/proc/[0-9]*/comm"):
        try:
            names.append(open(path).read())
        except OSError:
            pass
    if (now := names.count("llama-server\\n")) > most:
        open("/run/most", "w").write(str(most := now))
    time.sleep(0.05)
"""
# The first check stops its service as the gateway would, and the next must find it awake again.
UNLOADED_MEANWHILE = """
def test_unloaded_under_it(host, server):
    if server.service.is_on_demand:
        host.check_output("sudo systemctl stop %s", server.unit)
    assert host.service(server.unit).is_running

def test_a_real_fault(host, server):
    assert server.name != "m0"
"""


@pytest.fixture
def declare(rig):
    rig.env["KEY"] = KEY

    def declare(names, **changes):
        keys = {"start": "on-demand", "memory": CLAIM}
        services = {
            n: tiny_service(rig, NAMES.index(n), **keys | changes.get(n, {})) for n in names
        }
        rig.declare(a={"gateway": GATEWAY, "memory": MEMORY, "services": services})
        return rig.host("a")

    return declare


def loaded(host):
    units = host.run("systemctl list-units --plain --no-legend --state=active 'sparkform-*'").stdout
    return {name for name in NAMES if f"sparkform-{name}.service" in units}


def test_eight_clients_share_five_models_of_which_two_fit(rig, declare):
    host = declare(NAMES)
    assert "any 2 fit together" in rig.sparkform("check")
    rig.apply()

    def request(name):
        asked, (status, text) = time.monotonic(), chat(host, name, tokens=4, seconds=120)
        assert status == 200 and json.loads(text)["model"] == name, text
        return time.monotonic() - asked

    for moment in ("after the run", "after a power cut"):
        host.put("/opt/counter.py", COUNTER)
        host.run("systemd-run python3 /opt/counter.py")
        with ThreadPoolExecutor(8) as clients:
            waits = list(clients.map(request, Random(1).choices(NAMES, k=REQUESTS)))
        print(f"{moment}: {len(waits)} answers; the longest wait was {max(waits):.1f} s")
        assert host.run("cat /run/most").stdout == "2"
        host.power_off()
        host.power_on()
        until(lambda: ask(host, "/health")[0] == 200)
        assert not loaded(host)


def test_only_a_request_wakes_one_and_a_change_is_proved(rig, declare):
    rig.declare(a={"memory": MEMORY, "services": {"m2": tiny_service(rig, 2, memory=CLAIM)}})
    rig.apply()
    first = pid(host := rig.host("a"), "sparkform-m2.service")
    # The one that has port 30000 keeps it, though it is now listed last and shares its model.
    boot, brief = {"start": "boot"}, {"idle": "8s"}
    declare(NAMES[:3], m0=brief, m1=brief, m2=boot)
    rig.inventory.write_text(rig.inventory.read_text().replace("lab/tiny-0", "lab/tiny-2"))
    assert "leave port 30000 with the service that has it" in rig.apply()
    assert pid(host, "sparkform-m2.service") == first

    def sleep_through_scrapes():
        ask(host, "/metrics/spark-a/m1")
        return loaded(host) == {"m2"}

    until(sleep_through_scrapes, 40)
    assert chat(host, "m0", key="wrong")[0] == 401
    assert [model["id"] for model in json.loads(ask(host, "/v1/models")[1])["data"]] == NAMES[:3]
    assert "asleep" in rig.sparkform("status") and "m0 is asleep" in rig.sparkform("verify")
    assert "no changes" in rig.apply() and loaded(host) == {"m2"}
    assert "asleep" not in rig.sparkform("verify", "--deep")
    (checks := rig.folder / "checks").mkdir()
    (checks / "test_site.py").write_text(UNLOADED_MEANWHILE)
    assert rig.failing_checks("--deep") == {"test_a_real_fault"}

    declare(NAMES[:3], m1={"args": ["--temp", "hot"]}, m2=boot)
    assert "is what its next request loads" in rig.apply(status=1)
    assert chat(host, "m1")[0] == chat(host, "m0")[0] == 200 and loaded(host) == {"m0", "m2"}

    declare(NAMES[:3], m2=boot)
    host.run("truncate -s 100 /var/lib/sparkform/models/tiny-1-*/*.gguf")
    status, text = chat(host, "m1")
    assert status == 503 and "failed to load" in text
    assert "m1 failed to load for a request" in rig.sparkform("status", status=1)
    rig.apply()
    assert chat(host, "m1")[0] == 200 and pid(host, "sparkform-m2.service") == first


@pytest.mark.long
def test_a_container_takes_turns_with_a_native_server(rig, llama_cpp_build):
    rig.env["KEY"], host = KEY, rig.host("a")
    import_image(rig, host, server_layer(llama_cpp_build), "server")
    keys = {"start": "on-demand", "memory": "2 GiB"}
    boxed = {"engine": "container", "image": "server", "model": MODEL, "command": COMMAND} | keys
    services = {"m0": tiny_service(rig, **keys), "m1": boxed}
    rig.declare(a={"gateway": GATEWAY, "memory": MEMORY, "services": services})
    rig.apply()
    for name, containers in (("m0", 0), ("m1", 1), ("m0", 0)):
        assert chat(host, name)[0] == 200 and loaded(host) == {name}
        assert len(host.run("docker ps --all --quiet").stdout.split()) == containers
