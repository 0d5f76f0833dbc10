"""An owner's own roles, units and operations get what sparkform's have."""

import re
import shutil

from support import updates
from support.crowd import tiny_service
from support.rig import ROOT, is_untouched, pid, show, until

A = "spark-a"
UNIT = "sparkform-exporter.service"
EXAMPLE = (ROOT / "deploys/exporter.py").read_text()
CONVERGE = "from sparkform.roles import converge\nconverge()\n"
OPERATIONS = """
from pyinfra.operations import files, server
files.file(name="Leave a mark", path="/tmp/mark")
"""
BRANCHES = """from sparkform.roles import converge, current_node
if current_node().name == "spark-a":
    converge()
else:
    converge()
"""
FURTHER_HOST = """
globals()["others"] = [({address!r}, {{"ssh_config_file": {config!r}}})]
"""


def test_a_managed_unit_from_its_first_run_to_its_removal(rig):
    def deploy(text):
        (rig.folder / "deploy.py").write_text(CONVERGE + text)

    host, chat = rig.host("a"), tiny_service(rig)
    rig.declare(a={"services": {"chat": chat}, "vars": {"exporter_port": 9101}})
    deploy(EXAMPLE.replace("100 MiB", "900 GiB"))
    assert "900.0 GiB for exporter" in rig.apply(status=1)
    assert is_untouched(host) and not host.run("ls /usr/bin/prometheus*", check=False).stdout

    deploy(EXAMPLE)
    shutil.copytree(ROOT / "deploys/checks", rig.folder / "checks")
    assert "start exporter: it is new" in rig.report("apply", "-y")[A]["changes"]
    served, healthy = pid(host), host.run(f"systemctl cat {UNIT}").stdout
    assert "Listening on" in rig.sparkform("logs", "exporter")

    deploy(EXAMPLE.replace("--web.listen-address", "--no-such-flag"))
    output = rig.apply(status=1)
    assert "unknown long flag" in output and "answering again" in output
    assert host.run(f"systemctl cat {UNIT}").stdout == healthy and pid(host) == served

    deploy(EXAMPLE)
    exporter = pid(host, UNIT)
    host.run(f"systemctl disable {UNIT}")
    found = rig.report("status", status=1)[A]
    assert ("exporter", "answering") in [(one["name"], one["state"]) for one in found["services"]]
    assert [entry["problem"] for entry in found["problems"]] == [
        f"{UNIT} is not as declared: it would not start at boot"
    ]
    rig.apply()
    (rig.folder / "other.py").write_text(CONVERGE)
    rig.run("pyinfra", "-y", "inventory.py", "other.py")
    (rig.folder / "deploy.py").unlink()
    output = rig.run("pyinfra", "-y", "inventory.py", "other.py", status=1)
    assert "exporter was declared by deploy.py" in output
    deploy(EXAMPLE)
    assert "test_the_exporter_reports_free_memory" in rig.sparkform("verify", "--json")
    assert pid(host, UNIT) == exporter

    # The update reboots the host, converges it and runs the checks, the owner's too.
    updates.offer_cuda(host, "13.0")
    host.run("dpkg --install /srv/updates/*.deb")
    updates.offer_cuda(host, "13.1")
    boot = host.run("cat /proc/sys/kernel/random/boot_id").stdout
    assert f"{A} is up to date" in rig.sparkform("ota", "-y")
    assert host.run("cat /proc/sys/kernel/random/boot_id").stdout != boot
    until(lambda: show(host, "ActiveState", UNIT) == "active")

    deploy("raise RuntimeError('not yet declared')")
    assert rig.start("sparkform", "apply", "-y").wait(60) == 1
    assert show(host, "ActiveState", UNIT) == "active"
    deploy("")
    assert rig.report("apply", "-y")[A]["changes"] == [f"remove {UNIT}"]
    assert show(host, "LoadState", UNIT) == "not-found"


def test_an_owners_operations_and_crashes_are_reported_by_name(rig):
    rig.declare(a={})
    deploy = rig.folder / "deploy.py"
    deploy.write_text(CONVERGE + OPERATIONS)
    assert rig.report("plan", status=3)[A]["changes"] == ["Leave a mark"]
    output = rig.apply()
    assert "Leave a mark" in output and f"{A}: converged" in output

    failing = "server.shell(name='Say no', commands='echo not today >&2; false')"
    deploy.write_text(CONVERGE + OPERATIONS + failing)
    (error,) = rig.report("apply", "-y", status=1)[A]["errors"]
    assert "`Say no` failed" in error and "not today" in error

    deploy.write_text(CONVERGE + "1 / 0")
    child = rig.start("sparkform", "plan")
    assert child.wait(60) == 1
    assert "failed: deploy.py:3 crashed: ZeroDivisionError" in rig.output()
    assert "no changes" not in rig.output()


def test_hosts_beside_the_fleet_are_contacted_and_a_plain_inventory_is_explained(rig):
    rig.declare(a={}, b={})
    (rig.folder / "deploy.py").write_text(BRANCHES)
    output = rig.apply(status=1)
    assert "deploy.py:3: spark-a comes to the role" in output and "from deploy.py:5" in output

    rig.declare(a={})
    a, b = map(rig.host, "ab")
    further = FURTHER_HOST.format(address=b.address, config=str(rig.lab.ssh_config))
    (rig.folder / "deploy.py").write_text(CONVERGE + OPERATIONS)
    (rig.folder / "plain.py").write_text(further)
    output = rig.run("pyinfra", "-y", "plain.py", "deploy.py", status=1)
    assert "is not a host of a sparkform fleet" in output and "load_inventory" in output

    with (rig.folder / "inventory.py").open("a") as inventory:
        inventory.write(further)
    rig.run("pyinfra", "-y", "inventory.py", "deploy.py")
    assert all(host.run("ls /tmp/mark").stdout for host in (a, b))

    # It too gets nothing until its key is known.
    config, known = rig.folder / "forgetful", rig.folder / "known"
    lines = rig.lab.ssh_config.read_text().splitlines()
    kept = (line for line in lines if not re.search("StrictHostKey|KnownHosts", line))
    config.write_text("\n".join([f"UserKnownHostsFile {known}", *kept]))
    with (rig.folder / "inventory.py").open("a") as inventory:
        inventory.write(FURTHER_HOST.format(address=b.address, config=str(config)))
    output = rig.run("pyinfra", "-y", "inventory.py", "deploy.py", status=1)
    assert "is not known yet" in output and not known.exists()
