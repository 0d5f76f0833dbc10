"""Judge a budget: refuse it with what would fit, or note what its owner should know."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, combinations
from math import ceil

from sparkform.agent.system import format_size
from sparkform.fleet.budget import Budget, budget_of
from sparkform.fleet.node import Member, Node
from sparkform.fleet.remedies import remedies
from sparkform.spec import Problem
from sparkform.spec.problems import Invalid

_MOST_COMPARED = 10
_NO_ONE_CHANGE = "no one change is enough: serve fewer or smaller models here, or add Sparks"


def model_problems(node: Node, total: int) -> Iterator[Problem]:
    for member in node.members:
        if member.holds_model:
            for error in member.engine.check_models(member.service, node.spec, node.lock, total):
                yield node.fleet.problem(error, *member.at)


def too_large_to_borrow(node: Node, budget: Budget) -> Iterator[Problem]:
    most = budget.capacity - (node.gateway.claim(budget.total).total if node.gateway else 0)
    for one in node.supplied:
        if one.borrows and one.claim(budget.total).total > most:
            cause = f"is more than the {format_size(most)} that {node.name} can free"
            yield node.fleet.problem(Invalid(cause, "lower it", at=("memory",)), *one.at)


def overfilled(node: Node, budget: Budget) -> Iterator[Problem]:
    if budget.fits:
        return
    cause = f"{node.name} would run out of memory\n  {budget.sum()}\n{budget}"
    blamed = node.members
    if budget.spare >= 0:
        blamed = [member for member in node.members if member.label in budget.guarded]
        cause = (
            f"loading it could freeze {node.name}\n  A share takes up to "
            f"{format_size(budget.allowance)} more while it loads, and this start-up allowance "
            f"lacks {format_size(-budget.free)}.\n{budget}"
        )
    if any(member.service.memory for member in node.members):
        cause += "\n  No limit can make this safe: cgroups do not see CUDA memory."
    fixes = list(remedies(node, budget))
    labels = {one.label for one in node.workloads}
    if managed := [name for name in budget.claims if name not in labels]:
        fixes.append(f"lower the `memory` of {' or '.join(managed)} in its deploy, or remove it")
    if budget.spare >= 0:
        fixes.append(f"accept the risk by giving {node.name} `memory: {_accepting(node, budget)}`")
    largest = max(blamed, key=lambda m: budget.claims[m.label].total, default=None)
    error = Invalid(cause, "\n   or: ".join(fixes) or _NO_ONE_CHANGE)
    yield node.fleet.problem(error, *(largest.at if largest else ("hosts", node.name)))


def _accepting(node: Node, budget: Budget) -> str:
    largest = max(budget.claims[label].total for label in budget.guarded)
    fraction = ceil(largest * 100 / budget.total) / 100
    raised = f", max_fraction: {fraction}" if fraction > node.spec.memory.max_fraction else ""
    return f"{{accept_freeze_risk: true{raised}}}"


def notes(node: Node, budget: Budget) -> Iterator[str]:
    for member in node.heads:
        for note in member.engine.notes(member.service, node.lock):
            yield f"{member.name}: {note}"
        if node.fleet.hosts[node.name].services[member.name].has_auto_draft:
            yield f"{member.name}: `draft: auto` {_drafter(member)}"
        if member.layers:
            least = node.unsized
            yield from _fits_alone(replace(member, node=least), budget_of(least))
    yield from _loaded_together(budget)
    own = node.spec.enabled_services
    if own and node.fleet.gateways and not node.spec.gateway:
        yield f"no gateway routes to {', '.join(own)}, since {node.name} has no `gateway`"
    for name in (w.name for w in node.workloads if w.uses_gpu and not isinstance(w, Member)):
        yield f"{name}: what it takes on the GPU escapes its limit, so `memory` must cover that"
    for one in (one for one in node.supplied if one.borrows):
        yield f"{one.name} borrows {format_size(one.claim(budget.total).total)} while it runs"
    is_accepted = node.spec.uses_gpu and node.spec.memory.accept_freeze_risk
    if is_accepted and budget.allowance > (spare := max(budget.spare, 0)):
        yield (
            f"warning: a share is not a ceiling. The start-up allowance of "
            f"{format_size(budget.allowance)} does not fit in the {format_size(spare)} "
            "that is spare, so loading may freeze the host; a lower `memory` is safer"
        )


def _drafter(head: Member) -> str:
    if head.service.draft:
        return f"takes {head.service.draft.files[0]}"
    if head.engine.uses_drafter(head.service):
        return "takes the head inside its model"
    return "finds no drafter for its model, so it runs without one"


def _loaded_together(budget: Budget) -> Iterator[str]:
    sizes = {label: c.total for label, c in budget.claims.items() if label in budget.on_demand}
    if not sizes or not budget.fits:
        return
    room = budget.room_on_demand
    least = sum(total <= room for total in accumulate(sorted(sizes.values(), reverse=True)))
    most = sum(total <= room for total in accumulate(sorted(sizes.values())))
    heading = f"on demand, in {format_size(room)}: {', '.join(sizes)}"
    if least == len(sizes):
        yield f"{heading}; all fit together" if least > 1 else heading
        return
    yield f"{heading}; " + (f"any {least} fit together" if least > 1 else "each fits by itself")
    if most > least and len(sizes) <= _MOST_COMPARED:
        larger = (c for n in range(most, least, -1) for c in combinations(sizes, n))
        found: list[tuple[str, ...]] = []
        for names in larger:
            fits = sum(sizes[name] for name in names) <= room
            if fits and not any(set(names) < set(other) for other in found):
                found.append(names)
        shown = [" + ".join(names) for names in found[:_MOST_COMPARED]]
        more = f"; and {len(found) - len(shown)} more" if found[len(shown) :] else ""
        yield f"these also fit together: {'; '.join(shown)}{more}"
    elif most > least:
        yield f"up to {most} of the smaller ones fit together"


def _fits_alone(head: Member, budget: Budget) -> Iterator[str]:
    node = head.node
    alone = head.engine.claims(head.service, node.spec, node.lock, budget.total)[-1].total
    if alone <= budget.room_for(head.label):
        yield f"{head.name} would fit on one Spark, where it is faster: remove its `workers`"
    elif alone <= budget.total - budget.reserve:
        yield f"{head.name} would fit on one Spark of its own, where it is faster"
