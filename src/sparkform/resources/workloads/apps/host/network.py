"""Try an app's way to the gateway."""

from sparkform.agent.docker import inspect_container
from sparkform.agent.paths import APP_BRIDGE, PYTHON
from sparkform.agent.protocol import Query
from sparkform.agent.system import run
from sparkform.resources.units.host.smoke import SmokeResult, SmokeTest
from sparkform.resources.units.host.supervision import processes_of
from sparkform.resources.units.records import Version, record_of
from sparkform.resources.workloads.host.network import host_address

_CONNECT = "import socket, sys; socket.create_connection(tuple(sys.argv[1:]), 5)"


class ReachGateway(SmokeTest):
    port: int

    def take(self, version: Version) -> SmokeResult:
        container = inspect_container(version.unit)
        if not container or not processes_of(version):
            return SmokeResult()
        inside = "nsenter", f"--target={container['State']['Pid']}", "--net", PYTHON, "-I"
        if not run(*inside, "-c", _CONNECT, host_address(), str(self.port), check=False).returncode:
            return SmokeResult()
        rule = f"sudo ufw allow in on {APP_BRIDGE} to any port {self.port} proto tcp"
        return SmokeResult(failure=f"it cannot reach the gateway; if ufw is on, run `{rule}`")


class RunAppSmokeTest(Query[SmokeResult]):
    unit: str
    smoke_test: ReachGateway

    def run(self) -> SmokeResult:
        version = record_of(self.unit).current
        return self.smoke_test.take(version) if version else SmokeResult()
