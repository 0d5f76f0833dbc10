"""What is paused stays off through runs, boots and updates, and is no fault."""

import pytest

from support.clients import GATEWAY, KEY, chat
from support.rig import service, until

A, B = "spark-a", "spark-b"


@pytest.fixture
def paused(fake, served):
    fake.sparkform("pause", A)
    assert not served.serving()
    return served


def test_a_change_waits_for_the_resume_through_a_boot(fake, paused):
    paused.reboot()
    paused.systemd.settle()
    fake.serve(chat=service(slots=2))
    assert "changes once it is resumed: slots 4 -> 2" in fake.apply() and not paused.serving()
    assert "slots 4 -> 2" in fake.sparkform("resume", A) and paused.serving() == {"chat"}


def test_it_is_no_fault_and_keeps_an_update_away(fake, paused):
    assert "paused" in fake.sparkform("status") and "paused" in fake.sparkform("verify")
    paused.updates["curl"] = "2"
    assert "since it is paused" in fake.sparkform("ota", "-y", status=1) and paused.updates


def test_a_resume_is_refused_while_the_memory_is_taken(fake, paused):
    paused.report_memory(total=2**30, available=2**29)
    fake.sparkform("resume", A, status=1)
    paused.reboot()
    paused.systemd.settle()
    assert not paused.serving()


def test_a_workers_pause_stops_its_head_first(fake):
    head = {"services": {"chat": service(workers=[B])}}
    fake.declare(a=head, b={}, links=[{"hosts": [A, B]}])
    fake.converge()
    fake.sparkform("pause", B)
    assert fake.events("stop") == ["a stop chat", "b stop rpc.chat.50052"]


def test_another_hosts_gateway_says_that_it_is_paused_and_then_that_it_is_lost(fake):
    fake.env["KEY"] = KEY
    fake.declare(a={"gateway": GATEWAY}, b={"gateway": GATEWAY, "services": {"chat": service()}})
    fake.apply()
    a = fake.host("a")
    fake.sparkform("pause", B)
    assert until(lambda: "paused" in (found := chat(a))[1] and found, pause=0.1)[0] == 503
    fake.host("b").power_off()
    assert chat(a)[0] == 503
    until(lambda: f"cannot reach {B}'s" in fake.sparkform("status", status=1), pause=1)


def test_a_pause_with_an_end_outlasts_a_boot_and_no_more(fake, served):
    def serving_after(seconds):
        served.pass_time(seconds)
        served.systemd.settle()
        return served.serving()

    fake.sparkform("pause", A, "--for", "2h")
    assert "chat is paused until" in fake.sparkform("status")
    served.reboot()
    assert not serving_after(3600)
    assert serving_after(3601) == {"chat"}
    served.reboot()
    assert serving_after(0) == {"chat"}


def test_a_pause_with_no_end_replaces_one_that_has_one(fake, served):
    fake.sparkform("pause", "chat", "--for", "1m")
    fake.sparkform("pause", "chat")
    served.pass_time(61)
    served.systemd.settle()
    assert not served.serving()


def test_a_name_of_two_letters_is_not_taken_apart(fake):
    fake.serve(db=service())
    assert "it has no such pause" in fake.sparkform("resume", "db")
