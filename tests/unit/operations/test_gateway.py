"""The gateway's keys and its on-demand services, behind a real HAProxy."""

import json
import re

import pytest

from sparkform.resources.gateway.host.metrics import TARGETS
from support.clients import GATEWAY, KEY, ask, chat
from support.crowd import tiny_model
from support.rig import service, until

UNIT = "sparkform.gateway.service"
# Beside the gateway, any two of these fit, and no three.
MEMORY, CLAIM = {"total": "5.5 GiB", "reserve": "1 GiB"}, "1 GiB"
# The first check stops its service as the gateway would, and the next must find it awake again.
UNLOADED_MEANWHILE = """
def test_unloaded_under_it(host, server):
    if server.service.is_on_demand:
        host.check_output("systemctl stop %s", server.unit)
    assert host.run("systemctl is-active %s", server.unit).rc == 0

def test_a_real_fault(host, server):
    assert server.name != "m0"
"""


@pytest.fixture(autouse=True)
def key(fake):
    fake.env["KEY"] = KEY


def declare(fake, **changes):
    keys = {"start": "on-demand", "memory": CLAIM}
    services = {
        f"m{n}": service(model=tiny_model(fake, n), **keys | changes.get(f"m{n}", {}))
        for n in range(3)
    }
    fake.declare(a={"gateway": GATEWAY, "memory": MEMORY, "services": services})
    return fake.host("a")


@pytest.fixture
def sleepers(fake):
    """m2 starts at boot, which leaves room for one of m0 and m1."""
    host = declare(fake, m0={"idle": "60s"}, m1={"idle": "60s"}, m2={"start": "boot"})
    fake.converge()
    assert host.serving() == {"m2"}
    return host


def test_a_key_comes_and_goes_with_no_restart(fake):
    for keys in ({}, {"guest": {"env": "GUEST"}}, {}):
        gateway = GATEWAY | {"keys": GATEWAY["keys"] | keys}
        fake.declare(a={"gateway": gateway, "services": {"chat": service()}})
        fake.apply(GUEST="a-guests")
        assert chat(fake.host("a"), key="a-guests")[0] == (200 if keys else 401)
    assert not fake.events("stop")


def test_a_further_name_and_a_restart_of_the_gateway_stop_nothing(fake):
    for alias in ("chat", ["chat", "gpt"]):
        fake.declare(
            a={"gateway": GATEWAY, "services": {"chat": service(alias=alias, context=512)}}
        )
        output = fake.apply()
        assert chat(host := fake.host("a"), alias[-1] if "gpt" in alias else alias)[0] == 200
    assert "the names of chat" in output
    assert "start the gateway anew" in fake.sparkform("restart", "gateway")
    assert not fake.events("stop")
    assert json.loads(ask(host, "/v1/models/gpt")[1])["context_length"] == 512
    assert 'sparkform_requests_total{alias="chat"} 2' in ask(host, "/metrics")[1]


def states(host):
    return dict(re.findall(r'service="(\w+)",state="(\w+)"} 1', ask(host, "/metrics")[1]))


def test_metrics_count_restarts_and_rollbacks_and_list_what_to_scrape(fake):
    def declare(**keys):
        serving = {"gateway": GATEWAY, "services": {"chat": service(alias="org/x", **keys)}}
        fake.declare(a={"gateway": GATEWAY}, b=serving)

    def figure(name):
        return int(re.search(rf"(?m)^sparkform_{name} (\d+)$", ask(a, "/metrics/spark-b")[1])[1])

    declare()
    fake.apply()
    a, of_chat = fake.host("a"), '{kind="service",name="chat"}'
    until(lambda: ask(a, "/metrics/spark-b")[0] == 200, pause=0.05)
    listed = [one["labels"]["__metrics_path__"] for one in json.loads(ask(a, TARGETS)[1])]
    assert listed == ["/metrics/spark-a", "/metrics/spark-b", "/metrics/spark-b/chat"]
    assert not re.search(r"metrics_missing.* 1", ask(a, "/metrics/spark-b")[1])
    assert 0 < figure("memory_available_bytes{}") <= figure("memory_size_bytes{}")
    assert figure(f"restarts_total{of_chat}") == figure(f"rollbacks_total{of_chat}") == 0
    declare(args=["--temp", "hot"])
    fake.apply(status=1)
    assert figure(f"rollbacks_total{of_chat}") == 1


def test_a_clone_is_told_once_of_the_keys_that_it_lacks(fake):
    gateway = {"keys": {"ann": {"env": "KEY"}, "bob": {"env": "OTHER"}}}
    fake.declare(a={"gateway": gateway}, b={"gateway": gateway})
    fake.apply(OTHER="another-key")
    del fake.env["KEY"]
    assert re.findall("warning: .*: (.*)", fake.sparkform("plan")) == ["$KEY, $OTHER"]


def test_destroy_takes_the_gateway_away(fake):
    fake.declare(a={"gateway": GATEWAY})
    fake.apply()
    assert ask(host := fake.host("a"), "/health")[0] == 200
    fake.sparkform("destroy", "-y", "--models")
    assert not host.glob("/etc/**/sparkform*") + host.glob("/run/sparkform/g*")
    assert not ask(host, "/health")[0]


def test_only_a_request_with_a_key_wakes_one(fake, sleepers):
    ask(sleepers, "/metrics/spark-a/m1")
    assert chat(sleepers, "m0", key="wrong")[0] == 401
    listed = json.loads(ask(sleepers, "/v1/models")[1])["data"]
    expected = {"m0": "asleep", "m1": "asleep", "m2": "answering"}
    assert {model["id"]: model["state"] for model in listed} == expected == states(sleepers)
    assert "asleep" in fake.sparkform("status") and "m0 is asleep" in fake.sparkform("verify")
    assert "no changes" in fake.apply() and sleepers.serving() == {"m2"}
    for name in ("m1", "m0"):
        assert chat(sleepers, name)[0] == 200 and sleepers.serving() == {name, "m2"}


def test_one_that_is_only_scraped_falls_asleep(sleepers):
    host = sleepers
    host.run("systemctl start sparkform-m1")
    host.pass_time(15)
    assert host.serving() == {"m1", "m2"}
    assert "llamacpp:" in ask(host, "/metrics/spark-a/m1")[1]
    host.pass_time(61)
    assert host.serving() == {"m2"}


def test_a_deep_verify_wakes_each_and_blames_none_for_being_unloaded(fake, sleepers):
    (fake.folder / "checks").mkdir()
    (fake.folder / "checks/test_site.py").write_text(UNLOADED_MEANWHILE)
    assert fake.failing_checks("--deep") == {"test_a_real_fault"}
    assert "asleep" not in fake.output("command.log")


def test_a_change_is_proved_and_a_request_loads_what_last_passed(fake, sleepers):
    declare(fake, m1={"args": ["--temp", "hot"]}, m2={"start": "boot"})
    assert "is what its next request loads" in fake.apply(status=1)
    assert chat(sleepers, "m1")[0] == 200


def test_one_that_fails_to_load_is_shown_and_the_next_run_mends_it(fake, sleepers):
    (model,) = sleepers.glob("/var/lib/sparkform/models/tiny-1-*/*.gguf")
    model.write_text("cut")
    status, text = chat(sleepers, "m1")
    assert status == 503 and "failed to load" in text
    fake.sparkform("pause", "m0")
    assert states(sleepers) == {"m0": "paused", "m1": "failed", "m2": "answering"}
    assert "m1 failed to load for a request" in fake.sparkform("status", status=1)
    fake.apply()
    until(lambda: chat(sleepers, "m1")[0] == 200)


def test_the_service_that_has_port_30000_keeps_it_when_others_come_before_it(fake):
    lone = service(model=tiny_model(fake, 2), memory=CLAIM)
    fake.declare(a={"memory": MEMORY, "services": {"m2": lone}})
    fake.apply()
    first = (host := fake.host("a")).main("sparkform-m2")
    declare(fake, m2={"start": "boot"})
    fake.inventory.write_text(fake.inventory.read_text().replace("lab/tiny-0", "lab/tiny-2"))
    assert "leave port 30000 with the service that has it" in fake.apply()
    assert host.main("sparkform-m2") is first
