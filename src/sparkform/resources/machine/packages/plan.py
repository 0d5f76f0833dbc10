"""Choose the packages to install."""

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.machine.packages.desired import OPTIONAL, packages_of
from sparkform.resources.machine.packages.facts import PackageFacts, ReadPackages
from sparkform.resources.machine.packages.host import JOB, InstallPackages


def query(node: Node) -> ReadPackages:
    return ReadPackages([name for names in packages_of(node) for name in names])


def plan(node: Node, found: PackageFacts) -> Plan:
    wanted = packages_of(node)
    required = [name for name in wanted.required if name not in found.installed]
    absent = [name for name in wanted.optional if name not in found.installed]
    optional = [name for name in absent if name not in found.unavailable]
    made = Plan(warnings=[doing_without(name) for name in absent if name in found.unavailable])
    if required or optional:
        is_offline = node.spec.download == "controller"
        job = InstallPackages(JOB, "apt", required, optional, is_offline, node.spec.proxy_url())
        job.has_gateway = bool(node.spec.gateway) and "haproxy" not in node.spec.packages
        made.steps.append(Step(job, [f"install {', '.join(required + optional)}"]))
    return made


def doing_without(name: str) -> str:
    return f"apt could not supply {name}, so {OPTIONAL[name]}; install it by hand"
