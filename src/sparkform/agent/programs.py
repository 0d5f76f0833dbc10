"""`onhost.pyz PROGRAM [ARGUMENTS]`. Installed units call these, so their arguments must stay."""

import sys
from importlib import import_module

from sparkform.agent.system import Failure

PROGRAMS = {
    "call": "agent.serve",
    "jobs": "agent.jobs",
    "gate": "resources.units.host.prestart",
    "ready": "resources.units.host.probe",
    "app": "resources.apps.host.container",
    "ask": "resources.services.host.health_request",
    "container": "resources.services.host.container",
    "door": "resources.gateway.host.door",
    "fence": "resources.firewall.host.fence",
    "gateway": "resources.gateway.host.process",
    "gpu": "resources.docker.host",
    "head": "resources.firewall.host.heads",
    "probe": "resources.services.host.probe",
    "ranks": "resources.services.host.ranks",
    "tensors": "resources.services.host.tensors",
    "watch": "resources.services.host.watch",
}


def main() -> None:
    try:
        import_module(f"sparkform.{PROGRAMS[sys.argv[1]]}").main(sys.argv[2:])
    except Failure as failure:
        sys.exit(f"sparkform: {failure}")
