"""Read the CDI spec, which goes stale with the driver, and try the GPU from a container."""

import re
import shutil
from pathlib import Path

from sparkform.agent.paths import DOCKER
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import run
from sparkform.resources.machine.platform.facts import gpu_report, parse_gpu

# The first overrides the second, and is the one that NVIDIA's own refresh writes.
SPECS = Path("/var/run/cdi/nvidia.yaml"), Path("/etc/cdi/nvidia.yaml")


class CdiFacts(Data):
    has_toolkit: bool
    fault: str | None


class ReadCdi(Query[CdiFacts]):
    def run(self) -> CdiFacts:
        spec = next((path.read_text() for path in SPECS if path.exists()), "")
        gpu, devices = parse_gpu(gpu_report()[1]), Path("/proc/devices").read_text()
        found = cdi_fault(spec, gpu.driver, devices) if gpu else None
        return CdiFacts(bool(shutil.which("nvidia-ctk")), found)


class CanAskDocker(Query[bool]):
    def run(self) -> bool:
        return not run(DOCKER, "version", check=False).returncode


class OpenGpu(Query[str | None]):
    """Give what a new process in the container says, if it cannot open the GPU."""

    container: str

    def run(self) -> str | None:
        done = run(DOCKER, "exec", self.container, "nvidia-smi", "-L", check=False, timeout=30)
        return (done.stdout.strip() or "no reason given") if done.returncode else None


def cdi_fault(spec: str, driver: str, devices: str) -> str | None:
    """`devices` is /proc/devices."""
    if not spec:
        return "there is none"
    if others := set(re.findall(r"libcuda\.so\.(\d+\.[\d.]*\d)", spec)) - {driver}:
        return f"it names driver {min(others)}, and the host runs {driver}"
    actual = re.search(r"^ *(\d+) nvidia-uvm$", devices, re.MULTILINE)
    for entry in re.split(r"^\s*- ", spec, flags=re.MULTILINE):
        major = re.search(r"major: (\d+)", entry)
        is_uvm = re.search(r"path: /dev/nvidia-uvm$", entry, re.MULTILINE)
        if is_uvm and major and actual and major[1] != actual[1]:
            return "the device number of nvidia-uvm has moved"
    return None
