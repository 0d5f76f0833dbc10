"""An owner's own units and operations get what sparkform's have."""

import pytest

from support.rig import show

A = "spark-a"
UNIT = "sparkform-exporter.service"
CONVERGE = "from sparkform.roles import *\nconverge()\n"
EXPORTER = """
command = ["/usr/bin/exporter", "--port", "9101"]
managed_unit(current_node(), "exporter", command=command, memory="100 MiB", port=9101, health="/")
"""
MARK = 'from pyinfra.operations import server\nserver.shell(name="Mark", commands="touch /mark")\n'
BRANCHES = """from sparkform.roles import converge, current_node
if current_node().name == "spark-a":
    converge()
else:
    converge()
"""
STOPPED_MIDWAY = """
from pyinfra.operations import server
server.shell("systemctl stop sparkform-chat", _sudo=True)
serving(current_node())
"""


def deploy(fake, text, name="deploy.py"):
    (fake.folder / name).write_text(CONVERGE + text)


@pytest.fixture
def host(fake):
    fake.declare(a={})
    fake.host("a").install("exporter")
    return fake.host("a")


@pytest.fixture
def exporter(fake, host):
    deploy(fake, EXPORTER)
    fake.converge()
    return host.main(UNIT)


def test_a_new_unit_is_started_and_its_log_is_shown(fake, host):
    deploy(fake, EXPORTER)
    assert "start exporter: it is new" in fake.report("apply", "-y")[A]["changes"]
    host.journal(host.systemd.unit(UNIT)).write_text("Listening\n")
    assert f"{A} | Listening" in fake.sparkform("logs", "exporter")


def test_a_unit_that_does_not_fit_is_refused_before_the_owners_operations(fake, host):
    deploy(fake, MARK + EXPORTER.replace("100 MiB", "900 GiB"))
    assert "900.0 GiB for exporter" in fake.apply(status=1)
    assert host.is_untouched and not host.glob("/mark")


def test_a_version_that_fails_is_rolled_back(fake, host, exporter):
    host.crashing = "--no-such-flag"
    deploy(fake, EXPORTER.replace('"9101"]', '"9101", "--no-such-flag"]'))
    output = fake.apply(status=1)
    assert "Segmentation fault" in output and "answering again" in output
    assert host.main(UNIT).argv == exporter.argv


def test_its_drift_is_shown_and_mended_with_no_restart(fake, host, exporter):
    host.run(f"systemctl disable {UNIT}")
    found = fake.report("status", status=1)[A]
    assert [(one["name"], one["state"]) for one in found["services"]] == [("exporter", "answering")]
    assert [entry["problem"] for entry in found["problems"]] == [
        f"{UNIT} is not as declared: it would not start at boot"
    ]
    fake.apply()
    assert host.main(UNIT) is exporter and show(host, "UnitFileState", UNIT) == "enabled"


def test_another_deploy_leaves_it_alone_and_tells_if_its_own_has_gone(fake, host, exporter):
    deploy(fake, "", "other.py")
    fake.run("pyinfra", "-y", "inventory.py", "other.py")
    (fake.folder / "deploy.py").unlink()
    output = fake.run("pyinfra", "-y", "inventory.py", "other.py", status=1)
    assert "exporter was declared by deploy.py" in output and host.main(UNIT) is exporter


def test_it_outlasts_an_update_whose_checks_include_the_owners(fake, host, exporter):
    (fake.folder / "checks").mkdir()
    check = "def test_own(host):\n    host.check_output('touch /checked')\n"
    (fake.folder / "checks/test_own.py").write_text(check)
    host.updates["curl"] = "2"
    assert f"{A} is up to date" in fake.sparkform("ota", "-y")
    assert host.main(UNIT) not in (None, exporter) and host.glob("/checked")


def test_it_goes_once_a_deploy_has_come_to_its_end_without_it(fake, host, exporter):
    deploy(fake, "raise RuntimeError('not yet declared')")
    assert fake.start("sparkform", "apply", "-y").wait(60) == 1 and host.main(UNIT) is exporter
    deploy(fake, "")
    assert fake.report("apply", "-y")[A]["changes"] == [f"remove {UNIT}"]
    assert show(host, "LoadState", UNIT) == "not-found"


def test_an_owners_operations_are_reported_by_name(fake, host):
    deploy(fake, MARK)
    assert fake.report("plan", status=3)[A]["changes"] == ["Mark"]
    assert f"{A}: converged" in fake.apply() and host.glob("/mark")
    host.commands["touch"] = lambda host, *words: (1, "not today")
    (error,) = fake.report("apply", "-y", status=1)[A]["errors"]
    assert "`Mark` failed" in error and "not today" in error


def test_a_deploy_that_crashes_is_not_said_to_change_nothing(fake, host):
    deploy(fake, "1 / 0")
    assert fake.start("sparkform", "plan").wait(60) == 1
    assert "failed: deploy.py:3 crashed: ZeroDivisionError" in fake.output()
    assert "no changes" not in fake.output()


def test_a_role_that_hosts_reach_from_different_lines_is_refused(fake):
    fake.declare(a={}, b={})
    (fake.folder / "deploy.py").write_text(BRANCHES)
    output = fake.apply(status=1)
    assert "deploy.py:3: spark-a comes to the role" in output and "from deploy.py:5" in output


def test_what_was_read_before_an_owners_operation_is_not_used_after_it(fake, served):
    deploy(fake, STOPPED_MIDWAY)
    assert "start chat" in fake.apply() and served.serving() == {"chat"}
