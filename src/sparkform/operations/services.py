"""Switch a host's units. Hosts that serve together go through the stages in step."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial

from sparkform.facts.services import Services
from sparkform.onhost.records import Version
from sparkform.onhost.switch import JOB, STAGES
from sparkform.onhost.system import Json
from sparkform.operations.change import Change, converging
from sparkform.operations.comparison import STALE, Differences, compare
from sparkform.operations.jobs import Job, follow, outwait
from sparkform.operations.remote import Remote, explained, here
from sparkform.operations.run import Refusal
from sparkform.operations.together import across
from sparkform.spec import BadInput
from sparkform.target.node import Node


@dataclass
class Switching:
    """One host's part in a switch."""

    # The groups for which its job is waiting on the controller.
    groups: set[str] = field(default_factory=set)
    names: dict[str, str] = field(default_factory=dict)
    retiring: dict[str, Version] = field(default_factory=dict)
    platform: dict[str, str] | None = None
    # Held back until the last operation, since pyinfra runs nothing more on a failed host.
    problems: list[str] = field(default_factory=list)


class FailedGroups(set[str]):
    pass


def _differences(node: Node, remote: Remote) -> Differences:
    found = remote.read(Services, node)
    if found.is_switching and remote.run.state.is_executing:
        # This role may run without `platform`, which waits first.
        outwait(remote, JOB)
        found = remote.read(Services, node)
    try:
        return compare(node, found)
    except BadInput as error:
        raise Refusal(str(error)) from None


@converging
def switched(node: Node) -> Iterator[Change]:
    remote = here()
    partners = [host for member in node.members for host in member.devices]
    found = across(node, partners, _differences)
    own, switching = found[node.name], remote.run.board(Switching, node.name)
    for warning in own.warnings:
        remote.warn(warning)
    start = _to_start(own, found, switching)
    switching.names = {member.unit: member.label for member in node.members}
    switching.retiring, switching.platform = own.retiring, own.platform
    lines = [f"start {switching.names[unit]}: {reason}" for unit, reason in start.items()]
    lines += [f"repair {unit}, without a restart: {why}" for unit, why in own.repair.items()]
    lines += [f"park {unit}" for unit in own.park] + [f"remove {unit}" for unit in own.remove]
    for unit in own.diffs if remote.run.state.config.DIFF else own.edited:
        remote.note(node, own.diffs[unit])
    if lines:
        incoming = [own.wanted[unit] for unit in start]
        request = _request(remote, own.capacity) | {
            "start": [asdict(version) for version in incoming],
            "repair": [asdict(own.wanted[unit]) for unit in own.repair],
            "park": own.park,
            "remove": own.remove,
            "retiring": list(own.retiring),
            "suspect": own.suspect,
            "secrets": own.secrets,
        }
        groups = {version.group_name for version in incoming if version.group}
        down = [version.service for version in incoming if version.unit in own.running]
        for unit in (unit for unit in own.outdated if unit in start):
            yield Change(partial(remote.call, "records.outdate", unit=unit, reason=STALE))
        yield Change(partial(_begin, remote, switching, request, groups), *lines, down=down)


def _to_start(
    own: Differences, found: dict[str, Differences], switching: Switching
) -> dict[str, str]:
    """A group switches only with all of its hosts, and its head restarts if a worker does."""
    start = dict(own.start)
    for unit, version in own.wanted.items():
        changing = any(
            other.wanted[name].group_name == version.group_name
            for other in (found[host] for host in version.group if host in found)
            for name in other.start
        )
        if changing and (absent := [host for host in version.group if host not in found]):
            start.pop(unit, None)
            switching.problems.append(
                f"{version.service} was left as it is: it changes together with "
                f"{' and '.join(absent)}, which failed or is outside --limit"
            )
        elif changing and not version.is_worker:
            start.setdefault(unit, "a worker restarts")
    return start


def _request(remote: Remote, capacity: int) -> Json:
    lists = "start", "repair", "park", "remove", "retiring", "suspect"
    return {name: [] for name in lists} | {
        "run_id": remote.run.id,
        "capacity": capacity,
        "secrets": {},
    }


def _begin(remote: Remote, switching: Switching, request: Json, groups: set[str]) -> None:
    switching.groups = groups
    Job(JOB, "switch", "switch.switch", request).start(remote)
    _follow(remote, switching, STAGES[0])
    if not groups and switching.problems:
        raise Refusal("\n".join(switching.problems))


def _follow(remote: Remote, switching: Switching, stage: str | None) -> None:
    failed_groups = remote.run.board(FailedGroups)
    try:
        status = follow(remote, {JOB: "switch"}, stage)[JOB]
    except Refusal:
        failed_groups.update(switching.groups)
        raise
    failed_groups.update(status.get("failed", ()))
    if "error" in status:
        failed_groups.update(switching.groups)
        switching.problems.append(f"the switch broke off: {explained(status)}")
    for unit, outcome in status.get("result", {}).items():
        switching.problems.append(_describe(switching.names.get(unit, unit), outcome))
    if "ended" in status:
        switching.groups = set()


def _describe(name: str, outcome: Json) -> str:
    text = f"{name}: {explained(outcome)}" if "error" in outcome else f"{name} stays for now"
    if outcome.get("restored"):
        return f"{text}\n  its last healthy version is answering again"
    if "not_restored" in outcome:
        return f"{text}\n  its last healthy version is back on disk, but {outcome['not_restored']}"
    return text


@converging
def advanced(node: Node, stage: str) -> Iterator[Change]:
    """Let this host's group members go through `stage`."""
    remote = here()
    switching = remote.run.board(Switching, node.name)
    # Taken once, so that every host acts on the same verdict.
    failed = remote.run.once("verdict", lambda: sorted(remote.run.board(FailedGroups)))

    def advance() -> None:
        try:
            remote.call("jobs.tell", name=JOB, message={"stage": stage, "failed": failed})
        except Refusal:
            remote.run.board(FailedGroups).update(switching.groups)
            raise
        _follow(remote, switching, next(iter(STAGES[STAGES.index(stage) + 1 :]), None))

    if switching.groups:
        yield Change(advance)


@converging
def settled(node: Node) -> Iterator[Change]:
    """Remove workers whose heads now do without them, and give each host its verdict."""
    remote = here()
    switching, present = (
        remote.run.board(Switching, node.name),
        remote.run.once("hosts", remote.run.hosts),
    )

    def is_needed(worker: Version) -> bool:
        head = worker.group[0]
        has_moved_on = head in present and not remote.run.board(Switching, head).problems
        return head in node.fleet.hosts and not has_moved_on

    needed = [unit for unit, worker in switching.retiring.items() if is_needed(worker)]
    if gone := [unit for unit in switching.retiring if unit not in needed]:
        job = Job(JOB, "switch", "switch.switch", _request(remote, 0) | {"remove": gone})
        yield Change(partial(job.complete, remote), *(f"remove {unit}" for unit in gone))
    problems = switching.problems + [f"{unit} stays until its head has switched" for unit in needed]

    def fail() -> None:
        if needed:
            remote.call("units.resume", names=needed)
        raise Refusal("\n".join(problems))

    if problems and not remote.run.state.is_executing:
        raise Refusal("\n".join(problems))
    if problems:
        yield Change(fail)
    elif switching.platform:
        record = partial(remote.call, "records.note_healthy", platform=switching.platform)
        yield Change(record, "record that it is healthy on this platform")
