"""Measure each link: every host sends to the next one, on each interface in turn."""

from functools import partial

from sparkform.fleet.node import Node
from sparkform.resources.machine.links.plan import query
from sparkform.resources.machine.packages.facts import ReadPackages
from sparkform.resources.machine.packages.host import JOB, InstallPackages
from sparkform.runtime import jobs
from sparkform.runtime.operation import Change, Changes, operation
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Refusal
from sparkform.verbs.bench.host.throughput import Listen, Send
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
                _install_iperf3(node, here())
                _install_iperf3(peer, far)
                port = far.call(Listen(str(other.ip), str(own.ip)))
                measured, reported = here().call(Send(str(own.ip), str(other.ip), port, name))
        except Refusal as refusal:
            session.report(node.name, "warnings", f"the {subject} was not measured: {refusal}")
            continue
        result = session.Measurement(subject, "tcp", name, measured, "Gb/s", reported=reported)
        session.record(node.name, [result], {"MTU": str(interfaces[name].mtu)})
        if warning := link_warning(measured, reported):
            session.report(node.name, "warnings", f"{name}, on the {subject}, {warning}")


def _install_iperf3(node: Node, remote: Remote) -> None:
    if not remote.read(ReadPackages(["iperf3"])).installed:
        remote.say("install iperf3")
        is_offline, proxy = node.spec.download == "controller", node.spec.proxy_url()
        jobs.perform(remote, InstallPackages(JOB, "apt", ["iperf3"], [], is_offline, proxy))
