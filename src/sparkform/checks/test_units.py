"""Each process runs as declared, now and after a boot."""

from testinfra.host import Host

from sparkform.agent.bundle import agent_zip
from sparkform.agent.bytecode import source_digest
from sparkform.agent.memory_usage import ListGpuProcesses
from sparkform.agent.paths import AGENT, USER
from sparkform.agent.unit_text import revision
from sparkform.checks.reader import GUARDS, Reader
from sparkform.fleet.node import Member, Node
from sparkform.fleet.workload import Workload
from sparkform.resources.guards.desired import EARLYOOM, WATCH
from sparkform.resources.workloads.kind import Locality, WorkloadFacts, kind_of
from sparkform.resources.workloads.managed.plan import OwnersUnits, plan_as_recorded


def test_unit_runs_as_declared(serving: WorkloadFacts, workload: Workload) -> None:
    unit, kind, record = workload.unit, kind_of(workload), serving.records.get(workload.unit)
    assert record and record.current, f"{unit} has never answered"
    secrets = {slot: record.current.secrets.get(slot, "") for slot in kind.secrets(workload)}
    # Only a user who may ask Docker can tell whether a local tag has moved since.
    images = {str(workload.image): record.current.image.rpartition(":")[2]} | serving.fingerprints
    wanted = kind.version(workload, Locality(serving.profile, serving.builds, images, secrets)).text
    assert serving.files.get(unit) == wanted, f"{unit} is not what is declared"
    running = serving.running_revision(unit)
    assert running == revision(wanted), f"{unit} is not running in its declared version"


def test_managed_units_run_as_recorded(serving: WorkloadFacts, node: Node) -> None:
    made = plan_as_recorded(OwnersUnits.of(serving, {}, ()), serving)
    faults = [f"{unit}: {reason}" for unit, reason in (made.start | made.repair).items()]
    assert not faults, "; ".join(faults)


def test_unit_starts_at_boot(host: Host, workload: Workload) -> None:
    wanted = "disabled" if workload.is_on_demand else "enabled"
    assert host.run("systemctl is-enabled %s", workload.unit).stdout.strip() == wanted


def test_units_can_start_again(agent: Reader, serving: WorkloadFacts, node: Node) -> None:
    if (found := agent(node, GUARDS)).has_units:
        assert found.agent_digest == source_digest(agent_zip()), f"{AGENT} is not this one's"
        assert found.has_user, f"the user {USER} is gone"
        assert not found.has_unsound_record, "a record is damaged, or has lost a copy"
    assert not serving.lacks, "; ".join(f"{unit}: {lack}" for unit, lack in serving.lacks.items())


def test_port_is_open_only_where_declared(host: Host, member: Member) -> None:
    address = (
        member.node.address_facing(member.head) if member.is_worker else member.service.bind_address
    )
    listeners = host.check_output("ss -Hltn %s", f"sport = :{member.port}").splitlines()
    # A rank may serve a health check of its own.
    inward = [f"127.0.0.1:{member.port}"] if member.is_worker and member.in_container else []
    found = [line.split()[3] for line in listeners]
    assert [place for place in found if place not in inward] == [f"{address}:{member.port}"]


def test_process_is_on_the_gpu(
    host: Host, agent: Reader, serving: WorkloadFacts, gpu_member: Member
) -> None:
    assert serving.profile.gpu, "nvidia-smi shows no GPU, or timed out; see `sparkform status`"
    on_gpu = agent(gpu_member.node, ListGpuProcesses())
    assert _processes(host, gpu_member) & on_gpu.keys(), f"{gpu_member.unit} holds no GPU memory"


def test_container_runs_and_is_first_to_be_killed(host: Host, container: Member) -> None:
    paths = [f"/proc/{pid}/oom_score_adj" for pid in _processes(host, container)]
    assert paths, f"{container.unit} has no container"
    assert set(host.run(f"cat {' '.join(paths)}").stdout.split()) == {"1000"}


def test_nothing_undeclared_runs(serving: WorkloadFacts, node: Node) -> None:
    up = {
        unit for unit, state in serving.states.items() if state["ActiveState"].startswith("activ")
    }
    managed = OwnersUnits.of(serving, {}, ()).recorded.keys()
    assert up & serving.records.keys() <= {one.unit for one in node.workloads} | managed


def test_guards_are_running(host: Host, member: Member) -> None:
    for unit in (EARLYOOM, WATCH):
        assert host.run("systemctl is-active %s", unit).rc == 0, f"{unit} is not running"


def _processes(host: Host, member: Member) -> set[int]:
    found = host.run("grep -lsF %s /proc/[0-9]*/cgroup", f"/{member.cgroup}")
    return {int(path.split("/")[2]) for path in found.stdout.split()}
