"""More models than fit. SPARKFORM_SWAPS is the number of requests in each round."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from support.apps import python_layer
from support.clients import GATEWAY, KEY, ask, chat
from support.containers import COMMAND, import_image, server_layer
from support.crowd import tiny_service
from support.rig import MODEL, until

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
# It takes no chat, and is slow to load.
SPEECH = b"""
import sys, time
from http.server import BaseHTTPRequestHandler, HTTPServer

class Speech(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        is_served = self.path in ("/up", "/v1/audio/speech")
        self.send_response(503 if time.monotonic() < ready else 200 if is_served else 400)
        self.end_headers()
        self.wfile.write(b"spoken")

    do_POST = do_GET

ready = time.monotonic() + 2
HTTPServer((sys.argv[1], int(sys.argv[2])), Speech).serve_forever()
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


@pytest.mark.long
def test_a_container_takes_turns_with_a_native_server(rig, llama_cpp_build):
    rig.env["KEY"], host = KEY, rig.host("a")
    import_image(rig, host, server_layer(llama_cpp_build), "server")
    keys = {"start": "on-demand", "memory": "2 GiB"}
    boxed = {"engine": "container", "image": "server", "model": MODEL, "command": COMMAND} | keys
    import_image(rig, host, python_layer(SPEECH), "speech")
    speech = {"image": "speech", "command": "python3 /app/main.py {host} {port}", "health": "/up"}
    services = {"m0": tiny_service(rig, **keys), "m1": boxed, "m2": boxed | speech}
    rig.declare(a={"gateway": GATEWAY, "memory": MEMORY, "services": services})
    rig.apply()
    for name, containers in (("m0", 0), ("m1", 1), ("m0", 0)):
        assert chat(host, name)[0] == 200 and loaded(host) == {name}
        assert len(host.run("docker ps --all --quiet").stdout.split()) == containers
    assert ask(host, "/v1/audio/speech", {"model": "m2", "input": "Hi"}) == (200, "spoken")
    assert "answering" in rig.sparkform("status") and rig.sparkform("verify")
