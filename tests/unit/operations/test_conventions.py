"""What a user of pyinfra expects of any deploy: conditions, handlers, facts and inventories."""

import json
import re

import pytest

from support import release
from support.pages import deploy_examples
from support.rig import CHAT, PORT, service

A, B = "spark-a", "spark-b"
HEADING = """
from pyinfra import host
from pyinfra.api import deploy
from pyinfra.operations import server
from sparkform.roles import *
"""
HANDLERS = """
converged = converge()
first = server.shell(name="First", commands="touch /first", _if=converged.did_change)
server.shell(name="Second", commands="touch /second", _if=lambda: first.did_change())
command = ["/usr/bin/exporter", "--port", "9101"]
unit = managed_unit(current_node(), name="exporter", command=command, memory="1 MiB", port=9101)
restart("chat", _if=unit.did_change)
"""
FACTS = """
import json, pathlib
from sparkform.facts import Budget, Platform, Units
found = [host.get_fact(Platform), host.get_fact(Units), host.get_fact(Budget, _sudo=True)]
pathlib.Path("facts.json").write_text(json.dumps(found))
"""
IN_PYTHON = """
from sparkform.roles import load_inventory
from sparkform.spec import Fleet, Host
globals().update(load_inventory(__file__, Fleet({{"spark-a": Host(**{keys!r})}})))
"""


def deploy(fake, text):
    (fake.folder / "deploy.py").write_text(HEADING + text)


def pyinfra(fake, *flags, **options):
    return fake.run("pyinfra", *flags, "inventory.py", "deploy.py", **options)


def test_a_handler_runs_and_is_drift_only_with_the_change_that_it_follows(fake):
    fake.serve(chat=service())
    (host := fake.host("a")).install("exporter")
    deploy(fake, HANDLERS.replace("restart(", "# "))
    planned = fake.report("plan", status=3)[A]["changes"]
    assert {"First, if its condition holds", "Second, if its condition holds"} <= {*planned}
    fake.apply()
    assert host.glob("/first") and host.glob("/second")

    deploy(fake, HANDLERS)
    assert fake.report("plan")[A]["changes"] == fake.report("apply", "-y")[A]["changes"] == []
    table = pyinfra(fake, "--dry").partition("Conditional Change")[2]
    assert re.findall(r"(?m)^ *(\S.*?) +- +- *$", table) == ["First", "Second"]

    deploy(fake, HANDLERS.replace("9101", "9102"))
    fake.events()
    planned = fake.report("plan", status=3)[A]["changes"]
    assert [line.split()[1].strip(":,") for line in planned] == ["exporter", "chat"]
    fake.apply()
    assert fake.events("up") == ["a up exporter", "a up chat"]


def test_a_host_whose_condition_fails_is_left_alone_and_no_peer_counts_on_it(fake):
    services = {"services": {"chat": service()}}
    fake.declare(a=services, b=services)
    deploy(fake, "deploy('Site')(lambda: converge())(_if=lambda: host.name == 'spark-b')")
    assert fake.report("plan", status=3)[A]["changes"] == []
    fake.apply()
    assert fake.host("a").is_untouched and fake.host("b").serving() == {"chat"}


def test_a_condition_is_judged_once_for_a_whole_role(fake):
    fake.serve(chat=service())
    deploy(fake, "converge(_if=[True].pop)")
    fake.apply()
    assert fake.host("a").serving() == {"chat"}


def test_a_condition_that_needs_a_real_run_counts_as_a_change(fake):
    fake.declare(a={})
    deploy(fake, "said = server.shell('true', _if=lambda: False)\n")
    assert fake.report("plan")[A]["changes"] == []
    deploy(
        fake, "one = server.shell('true')\nserver.shell('true', name='Two', _if=lambda: one.stdout)"
    )
    assert "Two, if its condition holds" in fake.report("plan", status=3)[A]["changes"]


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("_ignore_errors=True", "a host that was refused"),
        ("_serial=True", "keep hosts in step"),
        ("_iff=None", "unexpected keyword argument '_iff'"),
    ],
)
def test_an_argument_that_a_role_cannot_take_is_refused(fake, argument, words):
    fake.serve(chat=service())
    deploy(fake, f"converge({argument})")
    assert fake.start("sparkform", "apply", "-y").wait(60) == 1
    assert words in " ".join(fake.output().split()) and fake.host("a").is_untouched


def test_serial_is_refused_only_where_a_role_runs(fake):
    fake.serve(chat=service())
    assert "--serial: breaks the barriers" in pyinfra(fake, "-y", "--serial", status=2)
    assert fake.host("a").is_untouched
    fake.run("pyinfra", "--serial", "inventory.py", "exec", "--", "touch /mark")
    assert fake.host("a").glob("/mark")


def test_facts_show_a_bare_host_and_a_converged_one(fake):
    def facts():
        pyinfra(fake, "-y")
        return json.loads((fake.folder / "facts.json").read_text())

    fake.serve(chat=service())
    deploy(fake, FACTS)
    platform, units, budget = facts()
    assert fake.host("a").is_untouched and units == {} and not platform["is_spark"]
    assert budget["total"] == platform["memory"]
    claim = budget["claims"]["chat"]
    assert budget["free"] == budget["total"] - budget["reserve"] - claim

    fake.run("pyinfra", "-y", "inventory.py", "sparkform.roles.converge")
    chat = {"name": "chat", "state": "active", "is_serving": True, "port": PORT, "claim": claim}
    assert facts()[1] == {CHAT: chat}
    assert CHAT in fake.run("pyinfra", "inventory.py", "fact", "sparkform.facts.Units")


def test_a_fleet_built_in_python_is_checked_pinned_and_converged(fake):
    def write(**services):
        keys = fake.lab.host_entry(host.name) | fake.defaults | {"services": services}
        (fake.folder / "inventory.py").write_text(IN_PYTHON.format(keys=keys))

    host = fake.host("a")
    fake.inventory.parent.rmdir()
    write(chat=service(port=PORT), other=service(port=PORT))
    assert "hosts.spark-a.services.other.port: `chat` also" in pyinfra(fake, "-y", status=2)
    write(chat=service())
    pyinfra(fake, "-y")
    assert host.serving() == {"chat"} and (fake.folder / "inventories/default.lock").exists()


def test_the_examples_of_the_last_release_and_of_today_run(fake):
    def examples(page):
        return re.findall(r"(?ms)^```python\n(.*?)^```", release.file_of(release.LAST, page))

    fake.serve(chat=service())
    fake.host("a").commands["timedatectl"] = lambda host, *words: "yes"
    fake.apply()
    deploys, (checks,) = examples("docs/library.md"), examples("docs/ci.md")
    (fake.folder / "checks").mkdir()
    (fake.folder / "checks/test_site.py").write_text(checks)
    assert "test_the_port_is_in_our_range" in fake.sparkform("verify", "--json")
    assert len(deploys) == 3
    for text in {*deploys, *(e.text for e in deploy_examples() if e.page == "library.md")}:
        (fake.folder / "deploy.py").write_text(text)
        # With both flags a stock operation is checked, and reads nothing that a fake host lacks.
        pyinfra(fake, "--dry", "-y")
