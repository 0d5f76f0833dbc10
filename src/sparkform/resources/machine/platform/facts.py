"""Read a host's hardware, toolchain and versions, and find other programs' ports and memory."""

import os
import pwd
import re
import shutil
from functools import cache
from hashlib import sha256
from pathlib import Path, PurePosixPath

from sparkform.agent.gpu import ask_gpu, gpu_hang
from sparkform.agent.memory_usage import gpu_processes, meminfo
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import host_record
from sparkform.agent.system import processes_in, read_text, run
from sparkform.agent.systemd import is_up, running_jobs
from sparkform.resources.units.records import read_records

_DEFAULT_NVCC = "/usr/local/cuda/bin/nvcc"
# The major version that DGX OS's driver runs.
_PREFERRED_CUDA = 13
# The same on all of a machine's boots, unlike its clock rates and its mitigations.
_PROCESSOR = r"(?m)^(?:vendor_id|cpu family|model|CPU implementer|CPU part)[ \t]*:.*"
# Memory is left out: a GB10 reports it as [N/A].
_GPU_QUERY = "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"
_OWN_CGROUPS = r"/sparkform[-.][^/\n]*\.(service|slice)"
_GB10_PCI_ID = "10DE:2E12"


class Gpu(Data):
    name: str
    capability: tuple[int, int]
    driver: str


class Toolkit(Data):
    nvcc: str
    version: tuple[int, ...]


class Profile(Data):
    """What a host's builds and units depend on."""

    # The SSH user's.
    home: str
    memory: int
    machine: str
    # Names the instruction set, which a native build depends on.
    processor: str
    libc: str
    compiler: str
    has_rdma: bool
    gpu: Gpu | None
    cuda: Toolkit | None
    has_gb10_cores: bool = False
    # The SSH user.
    user: str = "nvidia"
    uid: int = 1000
    gid: int = 1000

    def resolve(self, path: str) -> PurePosixPath:
        return PurePosixPath(expanded(path, self.home))


class Identity(Data):
    is_spark: bool
    product: str
    # DGX OS, as of its last update.
    release: str | None


class PlatformFacts(Data):
    hostname: str
    identity: Identity
    profile: Profile
    # The platform's versions, now and when the host was last healthy.
    versions: dict[str, str]
    last_healthy: dict[str, str]
    meminfo: dict[str, int]
    # What nvidia-smi said, for when it shows no GPU.
    gpu_report: str
    # What sparkform needs of any host, and this one lacks.
    lacks: list[str]
    # Other programs' GPU memory, and their listening ports.
    strangers: dict[str, int]
    listeners: dict[int, str]
    jobs: list[str]
    # Set if nvidia-smi timed out, after which nothing should ask it again.
    gpu_hang: str = ""


class ReadProfile(Query[Profile]):
    gpu: bool

    def run(self) -> Profile:
        return _profile(self.gpu)


class ReadPlatform(Query[PlatformFacts]):
    gpu: bool

    def run(self) -> PlatformFacts:
        profile, own = _profile(self.gpu), processes_in(_OWN_CGROUPS)
        has = {"systemd": Path("/run/systemd/system").is_dir(), "apt": shutil.which("apt-get")}
        sockets, on_gpu = run("ss", "-Hltnp").stdout, (profile.gpu and gpu_processes()) or {}
        # One of them may have started meanwhile.
        own |= processes_in(_OWN_CGROUPS)
        devices = (read_text(path) for path in Path("/sys/bus/pci/devices").glob("*/uevent"))
        identity = identify(
            read_text(Path("/etc/dgx-release")),
            read_text(Path("/sys/class/dmi/id/product_name")).strip(),
            any(f"PCI_ID={_GB10_PCI_ID}" in device for device in devices),
            profile.gpu,
        )
        # One stamp of DGX OS spans several kernels and drivers, so each counts by itself.
        versions = {
            "DGX OS": identity.release,
            "kernel": run("uname", "-r").stdout.strip(),
            "driver": profile.gpu.driver if profile.gpu else None,
            "CUDA": ".".join(map(str, profile.cuda.version)) if profile.cuda else None,
        }
        return PlatformFacts(
            hostname=os.uname().nodename,
            identity=identity,
            profile=profile,
            versions={name: version for name, version in versions.items() if version},
            last_healthy=host_record().platform,
            meminfo=meminfo(),
            gpu_report=gpu_report()[1] if self.gpu else "",
            lacks=[what for what, is_there in has.items() if not is_there],
            strangers={
                f"{name.rpartition('/')[2]} (pid {pid})": size
                for pid, (name, size) in on_gpu.items()
                if pid not in own
            },
            listeners=_without_published(parse_listeners(sockets, own)),
            jobs=running_jobs() if has["systemd"] else [],
            gpu_hang=gpu_hang(),
        )


def ssh_user() -> pwd.struct_passwd:
    """Give who logged in, and not root."""
    user = os.environ.get("SUDO_USER")
    return pwd.getpwnam(user) if user else pwd.getpwuid(os.getuid())


def home() -> str:
    return ssh_user().pw_dir


def expanded(path: str, home: str) -> str:
    return home + path[1:] if path.startswith("~") else path


@cache
def gpu_report() -> tuple[bool, str]:
    done = ask_gpu("nvidia-smi", *_GPU_QUERY)
    return not done.returncode, done.stdout.strip()


def identify(release: str, product: str, has_gb10_device: bool, gpu: Gpu | None) -> Identity:
    """Tell a Spark. OEM units differ in their DMI names and in DGX_PLATFORM, so neither decides."""
    # An update appends its stamp, so the last of each key counts.
    keys = dict(re.findall(r'^DGX_(\w+)="?([^"\n]*)', release, re.MULTILINE))
    is_named = keys.get("NAME") == "DGX Spark" or re.search("GB10|DGX.Spark", product)
    is_spark = bool(is_named or has_gb10_device or (gpu and "GB10" in gpu.name))
    return Identity(is_spark, product, keys.get("OTA_VERSION") or keys.get("SWBUILD_VERSION"))


def has_gb10_cores(cpuinfo: str) -> bool:
    """Whether it has Cortex-X925 and A725 cores, with the extensions that a kernel can turn off."""
    parts = set(re.findall(r"(?m)^CPU part\s*: (\w+)", cpuinfo))
    return parts == {"0xd85", "0xd87"} and {"sve2", "i8mm", "bf16"} <= set(cpuinfo.split())


def parse_gpu(text: str) -> Gpu | None:
    match = re.search(r"^(.+?), (\d+)\.(\d+), ([\d.]+)", text, re.MULTILINE)
    return Gpu(match[1], (int(match[2]), int(match[3])), match[4]) if match else None


def parse_listeners(sockets: str, own_pids: set[int]) -> dict[int, str]:
    listeners = {}
    for line in sockets.splitlines():
        port, process = line.split()[3].rpartition(":")[2], re.search(r'\("(.*?)",pid=(\d+)', line)
        if not process or int(process[2]) not in own_pids:
            listeners[int(port)] = f"{process[1]} (pid {process[2]})" if process else "the kernel"
    return listeners


def _without_published(listeners: dict[int, str]) -> dict[int, str]:
    """Docker holds an isolated unit's port, outside that unit's own control group."""
    if not (dockers := {port for port, name in listeners.items() if name.startswith("docker")}):
        return listeners
    versions = (one for record in read_records().values() for one in record.in_use)
    own = {
        one.port for one in versions if one.is_isolated and one.port in dockers and is_up(one.unit)
    }
    return {port: name for port, name in listeners.items() if port not in own}


def choose_toolkit(reports: dict[str, str]) -> Toolkit | None:
    """Choose by what each nvcc says: CUDA 13, then the system's default, then the newest."""
    ranked = []
    for nvcc, report in reports.items():
        if found := re.search(r"release.*\bV(\d+(?:\.\d+)+)", report):
            version = tuple(map(int, found[1].split(".")))
            is_preferred = version[0] == _PREFERRED_CUDA
            real = os.path.realpath(nvcc)
            ranked.append((is_preferred, is_preferred and nvcc == _DEFAULT_NVCC, version, real))
    return Toolkit(max(ranked)[3], max(ranked)[2]) if ranked else None


@cache
def _profile(gpu: bool) -> Profile:
    compiler = run("c++", "-dumpfullversion", "-dumpversion", check=False)
    cpuinfo = read_text(Path("/proc/cpuinfo"))
    processor = "\n".join(sorted(set(re.findall(_PROCESSOR, cpuinfo))))
    found = [_DEFAULT_NVCC, *Path("/usr/local").glob("cuda-*/bin/nvcc"), shutil.which("nvcc")]
    nvccs = [str(nvcc) for nvcc in found if gpu and nvcc]
    return Profile(
        home=home(),
        memory=meminfo()["MemTotal"],
        machine=os.uname().machine,
        processor=sha256(processor.encode()).hexdigest()[:12],
        libc=str(os.confstr("CS_GNU_LIBC_VERSION")).split()[-1],
        compiler="" if compiler.returncode else compiler.stdout.strip(),
        has_rdma=Path("/usr/include/infiniband/verbs.h").exists(),
        gpu=parse_gpu(gpu_report()[1]) if gpu and gpu_report()[0] else None,
        cuda=choose_toolkit({n: run(n, "--version", check=False).stdout for n in nvccs}),
        has_gb10_cores=has_gb10_cores(cpuinfo),
        user=ssh_user().pw_name,
        uid=ssh_user().pw_uid,
        gid=ssh_user().pw_gid,
    )
