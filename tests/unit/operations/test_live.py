"""`status` and its live view say which model is served, and what it is doing."""

import os
import pty
import re
import select
import signal
import termios
import time

import pytest

from support.rig import PORT, service

SERVICES = {"chat": service(), "lazy": service(start="on-demand", port=PORT + 1)}


@pytest.fixture
def host(fake):
    fake.declare(a={"gateway": {"listen": "lan", "keys": "none"}, "services": SERVICES})
    fake.converge()
    return fake.host("a")


def test_status_gives_the_model_and_the_url_that_works_from_here(fake, host):
    _, chat, _ = fake.report("status")["spark-a"]["services"]
    assert (chat["quant"], chat["context"], chat["in_hand"], chat["waiting"]) == ("Q8_0", 512, 0, 0)
    assert chat["url_from_here"] == f"http://{host.address}:4000/v1" and chat["memory_claimed"]
    assert "needs a terminal" in fake.sparkform("status", "--watch", status=2)


def test_the_live_view_wakes_nothing_and_outlasts_a_reboot(fake, host):
    def shows(pattern):
        text, deadline = "", time.monotonic() + 60
        while not re.search(pattern, text):
            assert time.monotonic() < deadline, text
            if select.select([ours], [], [], 1)[0]:
                text += re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", os.read(ours, 2**16).decode())

    host.reboot()
    ours, its = pty.openpty()
    termios.tcsetwinsize(its, (24, 80))
    child = fake._spawn(("sparkform", "status", "--watch"), {"TERM": "xterm"}, its, its)
    os.close(its)
    shows(r"chat +running +0\+0")
    host.power_off()
    shows(r"spark-a [a-zA-Z]")
    host.power_on()
    shows(r"(?s)chat +running.*lazy +asleep")
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 0 and "lazy" not in host.serving()
    os.close(ours)
