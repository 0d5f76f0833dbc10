"""A host belongs to one fleet, and one run changes it at a time."""

import signal

import pytest
import yaml

from support.rig import service, show, until

A, B = "spark-a", "spark-b"


def test_one_machine_under_two_names_is_refused(fake):
    fake.serve(chat=service())
    fleet = yaml.safe_load(fake.inventory.read_text())
    fleet["hosts"]["twin"] = fleet["hosts"][A] | {"address": A, "services": {}}
    fake.inventory.write_text(yaml.safe_dump(fleet))
    assert fake.apply(status=1).count("are one machine") >= 2 and fake.host("a").is_untouched


def test_a_folder_with_no_identity_changes_nothing(fake, served):
    (identity := fake.folder / "fleet.id").unlink()
    fake.serve(other=service())
    assert "any change will be refused" in fake.sparkform("plan", status=3)
    assert "has no fleet.id" in fake.apply(status=1)
    assert not identity.exists() and served.serving() == {"chat"}


def test_another_fleet_is_refused_until_it_takes_the_host_over(fake, served):
    first = (identity := fake.folder / "fleet.id").read_text()
    identity.unlink()
    fake.serve(other=service())
    fake.sparkform("lock")
    for verb in ("apply", "prune", "destroy"):
        assert "it was claimed by" in fake.sparkform(verb, "-y", status=1)
    assert served.serving() == {"chat"}
    assert "take the host over" in fake.apply("--take-over") and served.serving() == {"other"}
    identity.write_text(first)
    assert "another fleet" in fake.sparkform("plan", status=1)


def test_a_host_that_has_left_the_inventory_is_named_and_destroy_puts_earlyoom_back(fake):
    fake.declare(**{letter: {"services": {letter: service()}} for letter in "ab"})
    fake.apply()
    fake.declare(a={})
    assert f"destroy --limit {B}" in fake.sparkform("destroy", "-y")
    assert show(fake.host("a"), "ActiveState", "earlyoom") == "inactive"
    assert show(fake.host("a"), "UnitFileState", "earlyoom") == "disabled"
    assert fake.host("b").serving() == {"b"}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda one: one.name)
def test_a_run_holds_its_host_until_it_is_interrupted_and_the_next_joins_its_work(fake, ending):
    fake.declare(a={"packages": ["tree"]})
    (host := fake.host("a")).may_install.clear()
    first = fake.start("sparkform", "apply", "-y")
    until(lambda: "installing tree" in host.progress(), pause=0.02)
    assert "another run holds this host" in fake.apply(status=1)
    first.send_signal(ending)
    assert first.wait(30) == 1
    second = fake.start("sparkform", "apply", "-y")
    until(lambda: "joining the work" in fake.output(), pause=0.02)
    host.may_install.set()
    assert second.wait(60) == 0 and fake.events("install") == ["a install tree"]


def test_a_run_waits_out_a_dead_runs_switch_and_then_makes_its_own(fake):
    fake.serve(chat=service())
    (host := fake.host("a")).may_load.clear()
    dead = fake.start("pyinfra", "-y", "inventory.py", "deploy.py")
    until(lambda: show(host, "SubState") == "start-post", pause=0.02)
    dead.kill()
    fake.serve(chat=service(slots=3))
    second = fake.start("sparkform", "apply", "-y")
    until(lambda: "earlier" in fake.output(), pause=0.02)
    host.may_load.set()
    assert second.wait(60) == 0, fake.output()
    assert fake.events("up")[-2:] == ["a up chat"] * 2 and host.main().options["--parallel"] == "3"
