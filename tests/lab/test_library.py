"""An owner's own roles, units and operations get what sparkform's have."""

import re
import shutil
from http.client import HTTPConnection

from support.rig import ROOT, show, until

A = "spark-a"
UNIT = "sparkform-exporter.service"
EXAMPLE = (ROOT / "deploys/exporter.py").read_text()
CONVERGE = "from sparkform.roles import converge\nconverge()\n"
OPERATIONS = """
from pyinfra.operations import files, server
files.file(name="Leave a mark", path="/tmp/mark")
"""
FURTHER_HOST = """
globals()["others"] = [({address!r}, {{"ssh_config_file": {config!r}}})]
"""


def test_the_example_of_a_managed_unit_runs_and_is_checked(rig):
    rig.declare(a={"vars": {"exporter_port": 9101}})
    (rig.folder / "deploy.py").write_text(CONVERGE + EXAMPLE)
    shutil.copytree(ROOT / "deploys/checks", rig.folder / "checks")
    assert "start exporter: it is new" in rig.report("apply", "-y")[A]["changes"]
    assert "Listening on" in rig.sparkform("logs", "exporter", "--since=1h")
    rig.start("sparkform", "tunnel", "exporter", "--port=0")
    port = until(lambda: re.search(r"at http://127.0.0.1:(\d+)", rig.output()))[1]
    (client := HTTPConnection("127.0.0.1", int(port), timeout=30)).request("GET", "/metrics")
    assert b"node_memory" in client.getresponse().read()
    assert "test_the_exporter_reports_free_memory" in rig.sparkform("verify", "--json")
    (host := rig.host("a")).reboot()
    until(lambda: show(host, "ActiveState", UNIT) == "active")


def test_hosts_beside_the_fleet_are_contacted_and_a_plain_inventory_is_explained(rig):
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
