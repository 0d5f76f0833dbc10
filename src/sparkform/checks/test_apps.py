"""Each app answers, and is open only where it should be."""

from testinfra.host import Host

from sparkform.checks.reader import Reader
from sparkform.resources.units.host.probe import Probe
from sparkform.resources.workloads.apps.desired import HostedApp


def test_app_answers(agent: Reader, app: HostedApp) -> None:
    lack = agent(app.node, Probe(app.unit, app.port, app.health, app.cgroup, app.inner_port))
    assert not lack, f"{app.name} has not {lack}"


def test_app_is_open_only_where_declared(host: Host, app: HostedApp) -> None:
    listeners = host.check_output("ss -Hltn %s", f"sport = :{app.port}").splitlines()
    address = "0.0.0.0" if app.spec.listen == "lan" else "127.0.0.1"
    wanted = [f"{address}:{app.port}"] if app.port else []
    assert [line.split()[3] for line in listeners] == wanted
