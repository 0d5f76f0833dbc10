"""Each app runs as declared, answers, and is open only where it should be."""

from testinfra.host import Host

from sparkform.agent.unit_text import revision
from sparkform.checks.fixtures import Reader
from sparkform.resources.units.host.probe import Probe
from sparkform.resources.workloads.apps.desired import HostedApp, version_of
from sparkform.resources.workloads.services.plan import ServiceFacts


def test_app_runs_as_declared(host: Host, serving: ServiceFacts, app: HostedApp) -> None:
    record = serving.records.get(app.unit)
    assert record and record.current, f"{app.name} has never answered"
    secrets = {slot: record.current.secrets.get(slot, "") for slot in app.secrets}
    # Only a user who may ask Docker can tell whether a local tag has moved since.
    images = {app.spec.image: record.current.uses[0].rpartition(":")[2]} | serving.fingerprints
    wanted = version_of(app, serving.profile, images, secrets).text
    assert serving.files.get(app.unit) == wanted, f"{app.unit} is not what is declared"
    running = serving.running_revision(app.unit)
    assert running == revision(wanted), f"{app.name} is not running in its declared version"
    assert host.run("systemctl is-enabled %s", app.unit).rc == 0, "it would not start at boot"


def test_app_answers(agent: Reader, app: HostedApp) -> None:
    lack = agent(app.node, Probe(app.unit, app.spec.port or 0, app.spec.health, app.cgroup))
    assert not lack, f"{app.name} has not {lack}"


def test_app_is_open_only_where_declared(host: Host, app: HostedApp) -> None:
    listeners = host.check_output("ss -Hltn %s", f"sport = :{app.spec.port or 0}").splitlines()
    address = "0.0.0.0" if app.spec.listen == "lan" else "127.0.0.1"
    wanted = [f"{address}:{app.spec.port}"] if app.spec.port else []
    assert [line.split()[3] for line in listeners] == wanted
