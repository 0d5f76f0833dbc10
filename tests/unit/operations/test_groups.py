"""A head and its workers change, and go back, as one."""

import pytest

from support.rig import CHAT, service, show, until

A, B = "spark-a", "spark-b"
WORKER = "sparkform.rpc.chat.50052.service"
# Both the head and its worker have it.
MARK = {"env": {"GGML_MARK": "new"}}


def declare(fake, workers=(B,), **keys):
    chat = service(workers=list(workers), **keys)
    fake.declare(a={"services": {"chat": chat}}, b={}, links=[{"hosts": [A, B]}])


@pytest.fixture
def pair(fake):
    declare(fake)
    fake.converge()
    return fake.host("a"), fake.host("b")


def marked(pair):
    """Whether each runs the new version. Both must be up."""
    units = [host.systemd.unit(name) for host, name in zip(pair, (CHAT, WORKER), strict=True)]
    assert [unit.state[0] for unit in units] == ["active"] * 2
    return ["GGML_MARK" in unit.main.started_from for unit in units]


def test_the_head_stops_first_and_starts_last_and_never_without_the_rest(fake, pair):
    declare(fake, **MARK)
    assert "outside --limit" in fake.apply("--limit", B, status=1)
    assert not fake.events("stop")
    fake.apply()
    worker = "rpc.chat.50052"
    order = ["a stop chat", f"b stop {worker}", f"b up {worker}", "a up chat"]
    assert fake.events("stop", "up") == order and marked(pair) == [True, True]


@pytest.mark.parametrize("failing", "ab", ids=["the head", "the worker"])
def test_all_go_back_when_one_fails(fake, pair, failing):
    fake.host(failing).crashing = "GGML_MARK"
    declare(fake, **MARK)
    assert "another host of its group failed" in fake.apply(status=1)
    assert marked(pair) == [False, False]


def test_all_go_back_when_the_controller_dies_and_the_next_run_finishes(fake, pair):
    declare(fake, **MARK)
    pair[0].may_load.clear()
    controller = fake.start("pyinfra", "-y", "inventory.py", "deploy.py")
    until(lambda: show(pair[0], "SubState") == "start-post", pause=0.02)
    controller.kill()
    until(lambda: show(pair[1], "ActiveState", "sparkform.job.switch") == "inactive", pause=0.02)
    pair[0].may_load.set()
    until(lambda: show(pair[0], "ActiveState", "sparkform.job.switch") == "inactive", pause=0.02)
    assert marked(pair) == [False, False]
    fake.apply()
    assert marked(pair) == [True, True]


def test_a_worker_stays_until_its_head_does_without_it(fake, pair):
    head, worker = pair
    declare(fake, workers=(), args=["--temp", "hot"])
    assert "stays until its head has switched" in fake.apply(status=1)
    assert "--rpc" in head.main().argv and worker.main(WORKER)
    declare(fake, workers=())
    fake.apply()
    assert "--rpc" not in head.main().argv and show(worker, "LoadState", WORKER) == "not-found"
    head.pass_time(15)
    assert not head.tables
