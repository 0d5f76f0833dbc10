"""`onhost.pyz PROGRAM [ARGUMENTS]`. Installed units call these, so their arguments must stay."""

import sys
from importlib import import_module

from sparkform.agent.system import Failure

PROGRAMS = {
    "call": "agent.serve",
    "jobs": "agent.jobs",
    "gate": "resources.units.host.prestart",
    "ready": "resources.units.host.probe",
    "app": "resources.workloads.apps.host.container",
    "container": "resources.workloads.host.container",
    "door": "resources.gateway.host.queues",
    "fence": "resources.firewall.host.fence",
    "finish-job": "resources.workloads.jobs.host.ending",
    "gateway": "resources.gateway.host.process",
    "gpu": "resources.content.docker.host",
    "head": "resources.firewall.host.heads",
    "metrics": "resources.gateway.host.metrics",
    "probe": "resources.workloads.services.host.probe",
    "ranks": "resources.workloads.services.host.ranks",
    "reader": "resources.gateway.host.reader",
    "tensors": "resources.workloads.services.host.tensors",
    "watch": "resources.watch.host",
}
# The module with which units tell the gateway what may be sent requests.
ROUTER = "sparkform.resources.gateway.host.router"


def main() -> None:
    try:
        import_module(f"sparkform.{PROGRAMS[sys.argv[1]]}").main(sys.argv[2:])
    except Failure as failure:
        sys.exit(f"sparkform: {failure}")
