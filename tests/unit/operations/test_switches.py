"""A version is kept only if it answers sensibly. Otherwise the last that did comes back."""

import pytest

from support.clients import GATEWAY, KEY, chat
from support.rig import service

KEYED = {"api_key": {"env": "KEY"}}


def keys_on(host):
    return [path.read_text().strip() for path in host.glob("/etc/sparkform/secrets/*/*")]


def test_a_version_that_does_not_answer_is_rolled_back_with_its_key(fake):
    fake.serve(chat=service(**KEYED))
    fake.converge(KEY="old")
    healthy = (host := fake.host("a")).main().argv
    fake.serve(chat=service(args=["--temp", "hot"], **KEYED))
    output = fake.apply(status=1, KEY="new")
    cause, cure, outcome = output.partition("spark-a failed: ")[2].splitlines()[:3]
    assert 'argument "--temp"' in cause and "likely cause" in cure and "answering again" in outcome
    assert (host.main().argv, host.serving(), keys_on(host)) == (healthy, {"chat"}, ["old"])


def test_an_unset_key_stays_and_a_new_one_replaces_it(fake):
    fake.serve(chat=service(**KEYED))
    fake.converge(KEY="old")
    del fake.env["KEY"]
    assert "each host keeps its value: $KEY" in fake.sparkform("plan")
    fake.sparkform("verify")
    assert "restart chat: api_key changed" in fake.apply(KEY="new")
    assert keys_on(fake.host("a")) == ["new"]


def test_noise_is_rolled_back(fake, served):
    healthy, served.babbling = served.main().argv, "--parallel 3"
    fake.serve(chat=service(slots=3))
    output = fake.apply(status=1)
    assert "questions of your own" in output and "answering again" in output
    assert served.main().argv == healthy


def test_a_first_version_that_gives_noise_fails_the_run_and_gets_no_requests(fake):
    fake.declare(a={"services": {"chat": service()}, "gateway": GATEWAY})
    (host := fake.host("a")).babbling = "llama-server"
    assert "its answers are noise" in fake.apply(status=1, KEY=KEY)
    assert not host.main() and chat(host)[0] == 503


@pytest.mark.parametrize(("answer", "status"), [("Oslo", 1), ("rome", 0)])
def test_the_owners_new_question_is_put_to_what_runs(fake, served, answer, status):
    question = {"ask": "What is the capital of Italy?", "contains": answer}
    fake.serve(chat=service(expect=[question]))
    assert ("without 'Oslo'" in fake.apply(status=status)) == bool(status)
    assert not fake.events("stop")
    if status:
        assert "test_service_answers" in fake.failing_checks()


def test_a_run_that_changes_nothing_is_one_read(fake):
    fake.declare(a={"services": {"chat": service()}, "gateway": GATEWAY})
    fake.apply(KEY=KEY)
    (host := fake.host("a")).scripts.clear()
    fake.hub.reset_counts()
    assert "no changes" in fake.apply(KEY=KEY)
    assert len(host.scripts) == 1 and not fake.hub.requests
