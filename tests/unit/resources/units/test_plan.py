from dataclasses import replace

import pytest

from sparkform.resources.units.facts import fingerprint
from sparkform.resources.units.host.starts import Start
from sparkform.resources.units.plan import STALE, UnitPlan
from sparkform.resources.units.records import Record
from sparkform.resources.units.secret_files import SALT, choose_files, secret_path
from sparkform.spec.problems import Invalid
from sparkform.spec.secret import Secret
from support.facts import running, version

OLD = version(uses=["/build", "/model"], settings={"slots": "4"}, worded_by=3)
UNIT = OLD.unit
NEW = replace(OLD, text=OLD.text.replace("/old", "/new"))
UP = running(OLD)
IN_PLACE = f"repair {UNIT}, without a restart: "
UNSEEN = f"{IN_PLACE}only its unit's settings changed, and not its command"
UNEXPLAINED = "restart chat: its unit changed, as --diff shows"
NEW_DEFAULTS = f"{IN_PLACE}sparkform's defaults have changed, and apply from its next start"
RESTING = running(OLD, ActiveState="activating", SubState="start-pre")
RESTING.starts[UNIT].stage = "rest"
STOPPED = {"ActiveState": "inactive", "SubState": "dead"}
PARKED = replace(
    running(OLD, **STOPPED, UnitFileState=""), records={UNIT: Record(OLD, parked=True)}
)


def edited(old, new):
    assert old in OLD.text
    return replace(OLD, text=OLD.text.replace(old, new))


def plan_for(found, *wanted, parked=()):
    plan = UnitPlan(found, 100)
    for one in wanted:
        plan.want(one, one.service)
    plan.let_go(found.records, parked)
    return plan


@pytest.mark.parametrize(
    ("found", "wanted", "line"),
    [
        (UP, OLD, None),
        (running(), OLD, "start chat: it is new"),
        (PARKED, OLD, "start chat: it was parked"),
        (running(OLD, **STOPPED), OLD, "start chat: it is inactive"),
        (running(OLD, InvocationID="2"), OLD, "restart chat: it runs with other settings"),
        (replace(UP, starts={UNIT: Start("1", "outdated: why")}), OLD, "restart chat: why"),
        (replace(UP, stale={UNIT}), OLD, f"restart chat: {STALE}"),
        (replace(UP, hung={UNIT}), OLD, "restart chat: it is hung"),
        (RESTING, OLD, "start chat: it has died"),
        (UP, replace(NEW, settings={"slots": "2"}), "restart chat: slots 4 -> 2"),
        (UP, replace(NEW, secrets={"env-A": "/k.2"}), "restart chat: env.A added"),
        (UP, edited("Type=exec", "Type=exec\nUser=x"), UNEXPLAINED),
        (UP, edited("Type=exec", "Type=exec\nEnvironment=A=1"), UNEXPLAINED),
        (UP, replace(NEW, worded_by=4), NEW_DEFAULTS),
        (UP, replace(NEW, worded_by=4, uses=["/other"]), UNEXPLAINED),
        (
            UP,
            replace(NEW, worded_by=4, settings={"slots": "4", "a fix": ""}),
            "restart chat: a fix",
        ),
        (replace(UP, lacks={UNIT: "why"}), OLD, f"{IN_PLACE}its next start would fail: why"),
        (UP, edited("undoes edits", "reverts edits"), UNSEEN),
        (UP, edited("sparkform: chat", "chat, by sparkform"), UNSEEN),
        (UP, edited("--claim 60", "--claim 61"), UNSEEN),
        (UP, edited("RestartSec=3", "RestartSec=5"), UNSEEN),
        (UP, edited("StartLimitIntervalSec=0", "StartLimitBurst=9"), UNSEEN),
        (replace(UP, files={}), OLD, f"{IN_PLACE}its file is gone"),
        (replace(UP, files={UNIT: NEW.text}), OLD, f"{IN_PLACE}its file was edited"),
        (running(OLD, UnitFileState="disabled"), OLD, f"{IN_PLACE}it would not start at boot"),
        (running(OLD, NeedDaemonReload="yes"), OLD, f"{IN_PLACE}systemd has not read its file"),
        (replace(UP, trials={UNIT}), OLD, f"{IN_PLACE}its last change was cut short"),
        (replace(UP, records={UNIT: Record()}), OLD, f"{IN_PLACE}its record is out of date"),
    ],
)
def test_a_restart_needs_a_reason_that_the_program_can_see(found, wanted, line):
    step = plan_for(found, wanted).step("run")
    assert (step and step.lines) == (line and [line])


@pytest.mark.parametrize(
    ("found", "parked", "lines", "retiring"),
    [
        (UP, [], [f"remove {UNIT}"], []),
        (UP, [UNIT], [f"park {UNIT}"], []),
        (PARKED, [UNIT], None, []),
        (running(version(is_worker=True)), [], None, [UNIT]),
    ],
)
def test_a_unit_that_is_not_wanted(found, parked, lines, retiring):
    plan = plan_for(found, parked=parked)
    assert ((step := plan.step("run")) and step.lines, list(plan.retiring)) == (lines, retiring)


@pytest.mark.parametrize(
    ("state", "wanted", "down", "suspect"),
    [({}, NEW, ["chat"], []), (STOPPED, OLD, [], []), ({"ActiveState": "failed"}, OLD, [], [UNIT])],
)
def test_what_goes_down_and_what_must_prove_that_it_stays_up(state, wanted, down, suspect):
    step = plan_for(running(OLD, **state), wanted).step("run")
    assert (step.down, step.request.orders.suspect) == (down, suspect)


def test_a_unit_file_of_the_owners_is_never_replaced():
    with pytest.raises(Invalid, match="did not write"):
        plan_for(replace(running(), files={UNIT: "[Service]\n"}), OLD)


def test_a_drop_in_is_named_and_left():
    plan = plan_for(running(OLD, DropInPaths=f"/etc/{UNIT}.d/a.conf /etc/service.d/b.conf"), OLD)
    assert plan.warnings == [f"/etc/{UNIT}.d/a.conf changes {UNIT} outside the budget"]
    assert plan.step("run") is None


@pytest.mark.parametrize(("value", "number"), [("old", 1), ("new", 2), (None, 1)])
def test_a_secret_changes_its_file_only_with_its_value(monkeypatch, value, number):
    path = secret_path(UNIT, "api-key")
    found = running(version(secrets={"api-key": path}))
    found.secrets[path] = fingerprint(SALT, b"old\n")
    monkeypatch.setenv("KEY", value) if value else monkeypatch.delenv("KEY", raising=False)
    chosen = choose_files(UNIT, {"api-key": Secret(env="KEY")}, found)
    assert chosen.paths == {"api-key": secret_path(UNIT, "api-key", number)}
    assert bool(chosen.kept) == (value is None)
