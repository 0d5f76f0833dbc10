"""Start Docker, and renew its CDI spec."""

from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Request
from sparkform.agent.system import exclusively, run
from sparkform.resources.docker.facts import SPECS, ReadCdi


class StartDocker(Request[None]):
    def run(self) -> None:
        run("systemctl", "reset-failed", "docker.service", "docker.socket", check=False)
        run("systemctl", "start", "docker.service")


class RefreshCdi(Request[None]):
    def run(self) -> None:
        with exclusively(RUNTIME / "cdi.lock"):
            if ReadCdi().run().fault:
                SPECS[0].parent.mkdir(exist_ok=True)
                run("nvidia-ctk", "cdi", "generate", f"--output={SPECS[0]}", timeout=120)
