"""A service that has answered comes back with nobody's help, and a busy one is left alone."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.crowd import tiny_service
from support.host_faults import dropped_packets, held_port
from support.rig import CHAT, PORT, answers, completes, pid, post, send, service, show, until

A, B = "spark-a", "spark-b"
SLOW, CRASHING = "sparkform-slow.service", "sparkform-crashing.service"
# Lets a process compute for a twentieth of the time, as if its model were twenty times the size.
THROTTLE = "while kill -STOP {0}; do sleep 0.95; kill -CONT {0}; sleep 0.05; done"


@pytest.mark.real_model
def test_a_frozen_server_returns_a_slow_one_is_spared_and_crashes_never_end_one(rig):
    crashing = tiny_service(rig, port=PORT + 2)
    rig.serve(chat=service(), slow=service(port=PORT + 1, context=2048), crashing=crashing)
    rig.apply()
    host = rig.host("a")

    def spend_long_on_one_prompt():
        slow, body = send(host, "CONT", SLOW), {"prompt": "one two three " * 650, "n_predict": 1}
        host.run(f"systemd-run --unit=throttle sh -c '{THROTTLE.format(slow)}'")
        asked = threads.submit(post, host, "/completion", body, PORT + 1, seconds=600)
        time.sleep(130)
        assert not asked.done(), "the prompt took too little time to show anything"
        host.run(f"systemctl stop throttle; kill -CONT {slow}")
        assert asked.result()[0] == 200 and pid(host, SLOW) == slow

    def is_back(after):
        return pid(host, CRASHING) not in (0, after) and completes(host, port=PORT + 2, seconds=2)

    def crash():
        for _ in range(7):
            host.run(f"systemctl restart {CRASHING}")
        with held_port(host, PORT + 2):
            killed = send(host, "KILL", CRASHING)
            time.sleep(25)
        until(lambda: is_back(killed), 30)
        for _ in range(5):
            until(lambda: show(host, "ActiveState", CRASHING) == "active")
            killed = send(host, "KILL", CRASHING)
            until(lambda killed=killed: is_back(killed), 60, 2)

    with ThreadPoolExecutor() as threads:
        frozen = send(host, "STOP")
        began = time.monotonic()
        found = rig.report("status", status=1)[A]
        others = [threads.submit(spend_long_on_one_prompt), threads.submit(crash)]
        assert found["services"][0]["state"] == "hung" and "chat is hung" in str(found["problems"])
        until(lambda: pid(host) not in (0, frozen), 120 - (time.monotonic() - began), 2)
        until(lambda: answers(host))
        assert "the watchdog ends" in rig.sparkform("logs", "chat")
        for other in others:
            other.result()


def test_a_server_that_never_answers_is_tried_rarely_and_status_says_when(rig):
    host = rig.host("a")
    rig.serve(chat=tiny_service(rig, args=["--temp", "hot"], api_key={"env": "KEY"}))
    rig.apply(status=1, KEY="key")
    until(lambda: "its next try" in host.run(f"journalctl -u {CHAT}").stdout)
    found = rig.report("status", status=1, KEY="key")[A]
    (service_found,), problems = found["services"], str(found["problems"])
    assert service_found["state"] == "failed" and 0 < service_found["next_try"] <= 60
    assert "rejects something in `args`" in problems and "registry" not in problems
    assert "--temp" in rig.sparkform("logs", "chat", "-n", "16")

    def loads():
        return host.run(f"journalctl -u {CHAT}").stdout.count("error while handling argument")

    assert loads() == 1
    host.run(f"systemctl restart {CHAT}", check=False)
    assert loads() == 2


def test_a_store_behind_a_link_waits_for_its_disk(rig):
    host = rig.host("a")
    host.run("mkdir /mnt/disk /srv/late; ln -s /mnt/disk/data /data; mkdir /srv/late/data")
    host.put("/etc/fstab", "/srv/late /mnt/disk none bind,nofail,x-systemd.requires=gate.service\n")
    gate = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=test -e /run/plugged-in\n"
    host.put("/etc/systemd/system/gate.service", gate)
    services = {"chat": tiny_service(rig)}
    rig.declare(a={"storage": "/data", "services": services})
    assert "/mnt/disk is not mounted" in rig.apply(status=1)

    host.run("systemctl daemon-reload; touch /run/plugged-in; systemctl start /mnt/disk")
    rig.apply()
    host.reboot()
    assert "/mnt/disk is not mounted" in str(rig.report("status", status=1)[A]["problems"])
    host.run("touch /run/plugged-in")
    until(lambda: completes(host), 90, 2)


def test_a_silent_host_fails_in_time_and_the_other_goes_on(rig):
    rig.declare(**{letter: {"services": {"chat": tiny_service(rig)}} for letter in "ab"})
    a, b = map(rig.host, "ab")
    run = rig.start("sparkform", "apply", "-y")
    until(lambda: f"[{B}] install earlyoom" in rig.output(), pause=0.05)
    with dropped_packets(b):
        until(lambda: f"[{B}] it was silent" in rig.output(), 90)
        assert run.wait(180) == 1 and completes(a)
    assert f"[{B}] silent for 15 s" in rig.output() and f"{A}: converged" in rig.output()
