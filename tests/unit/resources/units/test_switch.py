"""Whichever step of a switch or of a rollback fails, the host keeps a version that answers."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from sparkform.agent import paths
from sparkform.agent.protocol import attempt
from sparkform.agent.records import copies_of, has_equal_copies
from sparkform.agent.system import run
from sparkform.resources.guards.host import MendRecords
from sparkform.resources.units.host import recovery, switch
from sparkform.resources.units.host.decisions import Orders
from sparkform.resources.units.host.smoke import SmokeResult, SmokeTest
from sparkform.resources.units.host.switch import Switch
from sparkform.resources.units.host.traffic import is_fit
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import record_of, record_path, write_record
from sparkform.resources.units.secret_files import SecretFiles, secret_path
from support.facts import version

CAPACITY = 100
CHAT, OTHER = "sparkform-chat.service", "sparkform-other.service"
BYSTANDER = version("other", claim=30, port=2)
HEAD, WORKER = {"group": ["a", "b"]}, {"group": ["b", "a"], "is_worker": True}
# What runs, and what is wanted in its place.
SWITCHES = {
    "an upgrade": (version(), version(program="/new")),
    "a rename": (version(), version("renamed", "/new")),
    "a head": (version(**HEAD), version(program="/new", **HEAD)),
    "a worker": (version(**WORKER), version(program="/new", **WORKER)),
}


class Controller:
    """Lets a switch through each stage, and says from `failing` on that a peer has failed."""

    def __init__(self, failing=None):
        self.stages = switch.STAGES[switch.STAGES.index(failing) :] if failing else ()

    def __call__(self, doing):
        pass

    def announce(self, status):
        peers = ["chat on a", "chat on b"] if status.stage in self.stages else []
        switch.Verdict(status.stage, [*status.failed, *peers]).run()


@pytest.fixture(autouse=True)
def held(monkeypatch):
    monkeypatch.setattr(switch, "is_held_by", lambda run_id: True)


def job_for(systemd, *versions, parked=(), smoke_test=None):
    smoke_tests = {one.unit: smoke_test for one in versions if smoke_test}
    plan = UnitPlan(found := systemd.facts(), CAPACITY, smoke_tests=smoke_tests)
    for one in versions:
        path = secret_path(one.unit, "api-key", len(one.text))
        secrets = SecretFiles(contents={path: "hunter2"})
        plan.want(replace(one, secrets={"api-key": path}), one.service, secrets)
    plan.let_go(found.records, parked)
    return (step := plan.step("run")) and step.request


def converge(systemd, *versions, **options):
    return job_for(systemd, *versions, **options).run(Controller())


def broken(new):
    return replace(new, text=new.text.replace("/new", "/bad"))


def with_each_step_failing(systemd, old, new, is_lasting=lambda step: False):
    """Yield the step and the outcome. Later steps that are `is_lasting` fail too."""
    for number in count():
        shutil.rmtree(systemd.root, ignore_errors=True)
        systemd.loaded, systemd.processes = {}, {}
        assert converge(systemd, old, BYSTANDER) == {}
        job, bystander = job_for(systemd, new, BYSTANDER), systemd.processes[OTHER]
        systemd.steps = []
        systemd.fails = lambda step, at=number + 1: (
            len(systemd.steps) == at or (len(systemd.steps) > at and is_lasting(step))
        )
        outcome = attempt(lambda job=job: job.run(Controller()))
        steps, systemd.fails = list(systemd.steps), lambda step: False
        if number == len(steps):
            assert number > 15
            return
        assert not outcome.crashed, outcome.log
        assert systemd.processes[OTHER] is bystander
        yield steps[number], outcome


def serving(systemd):
    return {unit: program for unit, program in systemd.answering().items() if unit != OTHER}


@pytest.mark.parametrize(("old", "new"), SWITCHES.values(), ids=SWITCHES)
def test_each_step_of_a_switch_fails(systemd, old, new):
    for step, outcome in with_each_step_failing(systemd, old, new):
        if not outcome.error and not outcome.result:
            assert serving(systemd) == {new.unit: "/new"}, step
        assert serving(systemd) in ({old.unit: "/old"}, {new.unit: "/new"}), step
        if job := job_for(systemd, new, BYSTANDER):
            assert job.run(Controller()) == {}, step
        systemd.reboot()
        assert serving(systemd) == {new.unit: "/new"}, step
        assert job_for(systemd, new, BYSTANDER) is None, step
    assert systemd.peak <= CAPACITY


@pytest.mark.parametrize(("old", "new"), SWITCHES.values(), ids=SWITCHES)
def test_each_step_of_a_rollback_fails(systemd, old, new):
    for step, outcome in with_each_step_failing(systemd, old, broken(new)):
        assert outcome.error or outcome.result[new.unit]["error"], step
        if serving(systemd) != {old.unit: "/old"}:
            # Only a fault of the way back itself may leave it down, and the owner is told.
            assert step.startswith(("systemctl start", "delete /run/systemd")), step
            assert outcome.result[old.unit]["not_restored"], step
            # The watch then finishes it.
            assert recovery.UNFINISHED.exists(), step
            recovery.recover()
            assert serving(systemd) == {old.unit: "/old"}, step
        systemd.reboot()
        assert serving(systemd) == {old.unit: "/old"}, step
    assert systemd.peak <= CAPACITY


@pytest.mark.parametrize("kind", ["an upgrade", "a head"])
def test_the_disk_fills_at_each_step_and_stays_full(systemd, kind):
    old, new = SWITCHES[kind]

    def needs_room(step):
        return step.startswith(("write /var", "write /etc", "delete /var", "delete /etc"))

    for step, _ in with_each_step_failing(systemd, old, broken(new), needs_room):
        if not step.startswith(("systemctl start", "delete /run/systemd")):
            assert serving(systemd) == {old.unit: "/old"}, step


@pytest.mark.parametrize("stage", ["workers", "heads", "retreat"])
@pytest.mark.parametrize("member", ["a head", "a worker"])
def test_a_member_goes_back_when_its_peer_fails(systemd, member, stage):
    old, new = SWITCHES[member]
    converge(systemd, old)
    outcome = job_for(systemd, new).run(Controller(failing=stage))[CHAT]
    assert "another host of its group failed" in outcome.error and outcome.restored
    assert serving(systemd) == {CHAT: "/old"}


@pytest.mark.parametrize("kind", ["an upgrade", "a rename", "a head"])
def test_requests_in_flight_end_before_their_unit_stops(systemd, kind):
    old, new = SWITCHES[kind]
    converge(systemd, old)
    assert converge(systemd, new) == {} and serving(systemd) == {new.unit: "/new"}
    assert not systemd.cut_short


def test_a_start_that_is_only_queued_holds_its_memory(systemd):
    old, new = SWITCHES["a rename"]
    converge(systemd, old)
    job = job_for(systemd, new)
    for verb in ("stop", "start"):
        run("systemctl", verb, "--no-block", CHAT)
    assert systemd.jobs == {CHAT: "queued"} and job.run(Controller()) == {}
    assert serving(systemd) == {new.unit: "/new"} and systemd.peak <= CAPACITY


def test_nothing_starts_beside_a_unit_that_will_not_stop(systemd):
    old, new = SWITCHES["a rename"]
    converge(systemd, old)
    systemd.fails = lambda step: step == f"systemctl stop {CHAT}"
    assert "could not be stopped" in converge(systemd, new)[new.unit].error
    assert serving(systemd) == {CHAT: "/old"}


def test_a_group_goes_back_when_its_controller_dies(systemd, monkeypatch):
    old, new = SWITCHES["a head"]
    converge(systemd, old)
    monkeypatch.setattr(switch, "is_held_by", lambda run_id: False)
    assert converge(systemd, new)[CHAT].restored
    assert serving(systemd) == {CHAT: "/old"}


def test_a_failed_version_shows_its_log_and_leaves_no_secret(systemd):
    converge(systemd, version())
    secrets = list(paths.SECRETS.glob("*/*"))
    outcome = converge(systemd, version(program="/bad", port=12345))[CHAT]
    assert (outcome.error, outcome.log) == ("it did not answer", "the unit's log")
    assert list(paths.SECRETS.glob("*/*")) == secrets and not record_of(CHAT).trial


def test_a_first_version_that_fails_never_boots(systemd):
    assert not converge(systemd, version(program="/bad"))[CHAT].restored
    systemd.reboot()
    assert systemd.processes == {}


def test_a_unit_that_crashed_before_must_also_stay_up(systemd):
    assert converge(systemd, version(program="/dies")) == {}
    systemd.processes[CHAT].answers = False
    assert converge(systemd, version(program="/dies"))[CHAT].error == "it answered, and then died"


def test_old_and_new_that_do_not_fit_together_go_back_together(systemd):
    converge(systemd, version(claim=60), version("other", claim=30, port=2))
    swapped = version(program="/new", claim=30), version("other", "/bad", claim=60, port=2)
    assert converge(systemd, *swapped)[OTHER].restored
    assert systemd.answering()[OTHER] == "/old" and CHAT in systemd.answering()
    assert systemd.peak <= CAPACITY


def test_a_refined_estimate_is_written_with_no_restart(systemd):
    converge(systemd, version(claim=60))
    process = systemd.processes[CHAT]
    assert converge(systemd, refined := version(claim=61)) == {}
    assert systemd.processes[CHAT] is process and (paths.UNITS / CHAT).read_text() == refined.text
    assert job_for(systemd, refined) is None


def test_a_parked_unit_stays_off_after_a_boot_and_returns(systemd):
    converge(systemd, version())
    converge(systemd, parked=[CHAT])
    systemd.reboot()
    assert systemd.answering() == {} and job_for(systemd, parked=[CHAT]) is None
    assert converge(systemd, version()) == {} and systemd.answering() == {CHAT: "/old"}


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("damage", ['{"format": 1, "curr', "", "{}", '{"current": 3}', None])
def test_a_damaged_record_costs_no_boot_and_no_rollback_and_one_run_heals_it(
    systemd, damage, copies
):
    converge(systemd, version(), BYSTANDER)
    for path in copies_of(record_path(CHAT))[:copies]:
        path.unlink() if damage is None else path.write_text(damage)
    systemd.reboot()
    assert systemd.answering().keys() == {CHAT, OTHER}
    assert converge(systemd, version(program="/bad"), BYSTANDER)[CHAT].restored
    assert serving(systemd) == {CHAT: "/old"}
    MendRecords().run()
    assert has_equal_copies(record_path(CHAT)) and record_of(CHAT).current.text == version().text


@pytest.mark.parametrize(("old", "new"), SWITCHES.values(), ids=SWITCHES)
def test_a_full_run_folder_stops_nothing(systemd, monkeypatch, old, new):
    converge(systemd, old)
    process = systemd.processes[CHAT]
    monkeypatch.setattr("os.statvfs", lambda _: SimpleNamespace(f_bavail=4000, f_frsize=4096))
    assert "free space in /run" in converge(systemd, new)[new.unit].error
    assert systemd.processes == {CHAT: process} and not recovery.BALLAST.exists()


@pytest.mark.parametrize("kind", ["an upgrade", "a rename"])
def test_the_watch_finishes_a_switch_that_was_killed_at_any_step(systemd, kind):
    class Killed(BaseException):
        pass

    def kill_at(number, step):
        if len(systemd.steps) >= number:
            raise Killed

    old, new = SWITCHES[kind]
    for number in count(1):
        shutil.rmtree(systemd.root, ignore_errors=True)
        systemd.loaded, systemd.processes = {}, {}
        converge(systemd, old)
        job = job_for(systemd, new)
        systemd.steps, systemd.fails = [], partial(kill_at, number)
        with suppress(Killed):
            job.run(Controller())
            break
        systemd.fails = lambda step: False
        if recovery.UNFINISHED.exists():
            recovery.recover()
        assert serving(systemd) in ({old.unit: "/old"}, {new.unit: "/new"}), number
    assert number > 15 and systemd.peak <= CAPACITY


class ByProgram(SmokeTest):
    result: dict[str, SmokeResult]

    def take(self, version):
        return next(
            (m for program, m in self.result.items() if program in version.text), SmokeResult()
        )


NOISE, WRONG, BUSY = (
    SmokeResult(doubt="noise"),
    SmokeResult(failure="not 42"),
    SmokeResult(unheard="busy"),
)


@pytest.mark.parametrize("name", ["chat", "renamed"])
@pytest.mark.parametrize("result", [NOISE, BUSY, WRONG])
def test_only_a_version_that_was_seen_to_make_sense_is_kept(systemd, name, result):
    converge(systemd, version())
    wanted = version(name, "/new")
    assert converge(systemd, wanted, smoke_test=ByProgram({"/new": result}))[wanted.unit].error
    assert list(serving(systemd).values()) == ["/old"]


@pytest.mark.parametrize("result", [NOISE, BUSY, WRONG])
def test_so_is_a_first_version(systemd, result):
    outcome = converge(systemd, version(), smoke_test=ByProgram({"/old": result}))[CHAT]
    assert outcome.error == result.objection and not serving(systemd)
    systemd.reboot()
    assert not serving(systemd)


def test_noise_that_a_release_kept_gets_no_requests_until_it_passes(systemd):
    converge(systemd, version())
    write_record(CHAT, replace(record_of(CHAT), doubt="noise"))
    for result in (NOISE, SmokeResult()):
        assert not is_fit(CHAT)
        converge(systemd, version(), smoke_test=ByProgram({"/old": result}))
    assert is_fit(CHAT)


def test_new_questions_are_put_to_the_running_version_until_it_passes(systemd):
    converge(systemd, version())
    process, asking = systemd.processes[CHAT], version(questions="6 times 7")
    for _ in range(2):
        assert (
            converge(systemd, asking, smoke_test=ByProgram({"/old": WRONG}))[CHAT].error == "not 42"
        )
    assert converge(systemd, asking, smoke_test=ByProgram({})) == {}
    assert systemd.processes[CHAT] is process and job_for(systemd, asking) is None


def test_a_unit_that_could_not_move_away_gets_its_room_back(systemd):
    converge(systemd, version())
    newcomer = version("other", "/new")
    Switch("", "", "run", Orders(CAPACITY, [newcomer], yielding=[CHAT])).run(Controller())
    assert systemd.answering() == {OTHER: "/new"}
    Switch("", "", "run", Orders(CAPACITY, resume=[CHAT], yielding=[OTHER])).run(Controller())
    assert systemd.answering() == {CHAT: "/old"}
