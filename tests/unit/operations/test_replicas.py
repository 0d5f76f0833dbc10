"""Replicas change one at a time, and a service leaves a host only once it answers on another."""

import pytest

from support.clients import GATEWAY, KEY, chat
from support.rig import CHAT, service, show, until

A, B = "spark-a", "spark-b"
BAD = {"args": ["--temp", "hot"]}


def declare(fake, places, host=(), **keys):
    serving = {"services": {"chat": service(**keys)}}
    fake.declare(**{one: dict(host) | (serving if one in places else {}) for one in "ab"})


@pytest.fixture
def replicas(fake):
    declare(fake, "ab")
    fake.converge()
    return fake.host("a"), fake.host("b")


def test_a_change_and_a_restart_take_them_in_turn(fake, replicas):
    in_turn = ["a stop chat", "a up chat", "b stop chat", "b up chat"]
    declare(fake, "ab", slots=3)
    planned = fake.sparkform("plan", status=3)
    assert f"another replica answers: chat on {A}, chat on {B}" in planned and "Down" not in planned
    fake.apply()
    assert fake.events("stop", "up") == in_turn
    fake.sparkform("restart", "chat")
    assert fake.events("stop", "up") == in_turn


def test_a_version_that_fails_on_the_first_never_reaches_the_second(fake, replicas):
    a, b = replicas
    before = a.main().argv, b.main()
    declare(fake, "ab", **BAD)
    assert f"it was left as it is, since chat failed on {A}" in fake.apply(status=1)
    assert (a.main().argv, b.main()) == before and a.serving() == {"chat"}


def test_one_that_is_down_goes_first(fake, replicas):
    replicas[1].run(f"systemctl stop {CHAT}")
    fake.events()
    declare(fake, "ab", slots=3)
    fake.apply()
    assert fake.events("stop", "up") == ["b up chat", "a stop chat", "a up chat"]


def test_the_other_takes_new_requests_while_one_finishes_those_in_flight(fake):
    fake.env["KEY"] = KEY
    declare(fake, "ab", {"gateway": GATEWAY})
    fake.apply()
    a, first = fake.host("a"), fake.host("a").main()
    until(lambda: chat(a)[0] == 200, pause=0.05)
    declare(fake, "ab", {"gateway": GATEWAY}, slots=3)
    with a.request_in_flight():
        run = fake.start("sparkform", "apply", "-y")
        until(lambda: "requests in flight" in a.progress(), pause=0.05)
        answered = first.answered
        assert [chat(a)[0] for _ in range(4)] == [200] * 4
        assert a.main() is first and first.answered == answered
    assert run.wait(60) == 0 and a.main() is not first


@pytest.mark.parametrize("obstacle", ["it fails there", "that host is outside the limit"])
def test_a_service_stays_until_it_answers_where_it_moves_to(fake, obstacle):
    declare(fake, "a")
    fake.converge()
    first, is_failing = fake.host("a").main(), "fails" in obstacle
    declare(fake, "b", **(BAD if is_failing else {}))
    output = fake.apply(*(() if is_failing else ("--limit", A)), status=1)
    assert f"{CHAT} stays until it answers on {B}" in output and fake.host("a").main() is first


def test_a_move_copies_from_the_old_host_and_the_gateways_follow_it(fake):
    fake.env["KEY"] = KEY
    declare(fake, "a", {"gateway": GATEWAY})
    fake.apply()
    fake.events()
    fake.hub.reset_counts()
    declare(fake, "b", {"gateway": GATEWAY})
    assert f"drop chat on {A}" in fake.apply()
    assert fake.events("stop", "up") == ["b up chat", "a stop chat"] and not fake.hub.requests
    assert show(fake.host("a"), "LoadState") == "not-found"
    assert until(lambda: chat(fake.host("a"))[0] == 200, pause=0.05)
