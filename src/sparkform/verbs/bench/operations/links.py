"""Measure each link: every host sends to the next one, on each interface in turn."""

from functools import partial

from sparkform.fleet.node import Node
from sparkform.resources.machine.links.plan import query
from sparkform.runtime import jobs
from sparkform.runtime.operation import Change, Changes, operation
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Refusal
from sparkform.verbs.bench.host.throughput import Receive, Send
from sparkform.verbs.bench.operations import session
from sparkform.verbs.bench.reference_speeds import link_warning


@operation
def time_links(node: Node) -> Changes[None]:
    for link in node.fleet.links_of(node.name):
        present = session.remotes(node.fleet.links[link].hosts)
        if len(hosts := list(present)) < 2:
            note = f"link {node.fleet.links[link]} is not measured: no peer is in this run"
            session.report(node.name, "notes", note)
            continue
        peer = node.peer(hosts[(hosts.index(node.name) + 1) % len(hosts)])
        action = partial(_time, node, peer, present[peer.name], link)
        yield Change(action, f"time the link to {peer.name}")


def _time(node: Node, peer: Node, far: Remote, link: int) -> None:
    subject, interfaces = f"link to {peer.name}", here().read(query(node)).interfaces
    for own, other in zip(node.addresses(link), peer.addresses(link), strict=False):
        live = (name for name, i in interfaces.items() if own in i.addresses and i.has_carrier)
        try:
            if not (name := next(live, None)):
                raise Refusal(f"no cabled interface has {own}; run `sparkform plan`")
            with session.undisturbed((node.name, peer.name)):
                measured, reported = _measure(far, name, str(own.ip), str(other.ip))
        except Refusal as refusal:
            session.report(node.name, "warnings", f"the {subject} was not measured: {refusal}")
            continue
        result = session.Measurement(subject, "tcp", name, measured, "Gb/s", reported=reported)
        session.record(node.name, [result], {"MTU": str(interfaces[name].mtu)})
        if warning := link_warning(measured, reported):
            session.report(node.name, "warnings", f"{name}, on the {subject}, {warning}")


def _measure(far: Remote, interface: str, own: str, other: str) -> tuple[float, float | None]:
    """Give gigabits a second: what arrived, and what the interface says of itself."""
    listener = Receive(f"listen-{far.run.id}-{own}", "listener", far.run.id, other, own)
    jobs.start(far, listener)
    status = jobs.reach(far, listener, "listening")
    reported = None if status.ended else here().call(Send(own, other, status.port, interface))
    return jobs.finish(far, listener), reported
