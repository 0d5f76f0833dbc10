"""A drain holds up no model that fits beside it, and cuts no answer."""

import json
from concurrent.futures import ThreadPoolExecutor

from support.clients import GATEWAY, KEY, chat
from support.crowd import tiny_model
from support.rig import service, until

# Beside the gateway and `chat`, `small` fits with either of the others, and those not together.
MEMORY = {"total": "8.5 GiB", "reserve": "1 GiB"}
ON_DEMAND = {"small": "1 GiB", "x": "3 GiB", "y": "3 GiB"}


def declare(fake, **changes):
    services = {
        name: service(model=tiny_model(fake, n), memory=claim, start="on-demand", port=31001 + n)
        for n, (name, claim) in enumerate(ON_DEMAND.items())
    }
    services["chat"] = service(memory="1 GiB", port=31000, **changes)
    fake.declare(a={"gateway": GATEWAY, "memory": MEMORY, "services": services})


def test_models_load_while_a_change_and_a_swap_wait_for_answers(fake):
    fake.env["KEY"] = KEY
    declare(fake)
    fake.apply()
    (host := fake.host("a")).reboot()
    host.systemd.settle()
    declare(fake, slots=3)
    with ThreadPoolExecutor() as threads, host.request_in_flight(31000):
        change = threads.submit(fake.apply)
        until(lambda: "requests in flight" in host.progress(), pause=0.05)
        assert chat(host, "x")[0] == 200

        def is_draining():
            note = host.read("/run/sparkform/starts/sparkform-x.service.json")
            return json.loads(note)["drained_by"]

        with host.request_in_flight(31002):
            # Once nobody waits for `y`, `x` serves again.
            assert chat(host, "y", seconds=1)[0] == 0
            assert chat(host, "x")[0] == 200
            newcomer = threads.submit(chat, host, "y")
            until(is_draining, pause=0.05)
            assert chat(host, "small")[0] == 200
            assert host.serving() == {"chat", "small", "x"} and not newcomer.done()
        assert newcomer.result()[0] == 200 and not change.done()
    assert "restart chat" in change.result() and host.serving() == {"chat", "small", "y"}
