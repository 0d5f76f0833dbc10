"""Work out which of a host's services still lack their prepared image."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from sparkform.engines.placement import Preparation
from sparkform.fleet.node import Member, Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.content.images.facts import ImageFacts
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.workloads.services.desired import place
from sparkform.resources.workloads.services.mods.host import PrepareImage
from sparkform.spec import Secret

_PROXY_VARIABLES = "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"


def preparations(
    node: Node, profile: Profile, fingerprints: Mapping[str, str] = {}
) -> Iterator[tuple[Member, Preparation]]:
    for member in (member for member in node.members if member.in_container):
        if found := member.engine.preparation(place(member, profile, fingerprints=fingerprints)):
            yield member, found


def plan(node: Node, profile: Profile, found: ImageFacts) -> Plan:
    steps: dict[str, Step] = {}
    for member, wanted in preparations(node, profile, found.fingerprints):
        if wanted.tag not in found.images:
            work = wanted.base, wanted.tag, wanted.script, wanted.options, Path(wanted.cache)
            job = PrepareImage("mods", member.label, *work, _variables(member, wanted))
            line = f"put {wanted.contents} into the image of {member.label}"
            steps.setdefault(wanted.tag, Step(job, [line]))
    return Plan(list(steps.values()))


def _variables(member: Member, wanted: Preparation) -> dict[str, str]:
    """A secret that is not set on the controller is left out."""
    proxy, given = member.node.spec.proxy_url(), member.service.env.items()
    secrets = {name: value.reveal() for name, value in given if isinstance(value, Secret)}
    variables = dict.fromkeys(_PROXY_VARIABLES, proxy) | wanted.variables | secrets
    return {name: value for name, value in variables.items() if value is not None}
