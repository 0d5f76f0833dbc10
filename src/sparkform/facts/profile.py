"""A host's profile: its processor, memory, GPU and toolchain."""

import re
from hashlib import sha256

from sparkform.facts.sections import Answers, Questions, existing
from sparkform.onhost.pool import parse_meminfo
from sparkform.target.profile import Gpu, Profile, Toolkit

_DEFAULT_NVCC = "/usr/local/cuda/bin/nvcc"
# The major version that DGX OS's driver runs.
_PREFERRED_CUDA = 13
# The same on all of a machine's boots, unlike its clock rates and its mitigations.
_PROCESSOR = "vendor_id|cpu family|model|CPU implementer|CPU part"


def questions(gpu: bool) -> Questions:
    asked = {
        "home": 'printf %s "$home"',
        "meminfo": "cat /proc/meminfo",
        "machine": "uname -m",
        "processor": f"grep -E '^({_PROCESSOR})\\s*:' /proc/cpuinfo; true",
        "libc": "getconf GNU_LIBC_VERSION",
        "compiler": "c++ -dumpfullversion -dumpversion",
        "rdma": "test -e /usr/include/infiniband/verbs.h",
    }
    if gpu:
        # Memory is left out: a GB10 reports it as [N/A].
        query = "--query-gpu=name,compute_cap,driver_version --format=csv,noheader"
        asked["gpu"] = f"timeout 30 nvidia-smi {query}"
        asked["nvcc"] = existing(
            f"{_DEFAULT_NVCC} /usr/local/cuda-*/bin/nvcc $(command -v nvcc)",
            'for f; do echo "$f $(readlink -f "$f")" $("$f" --version | grep release); done',
        )
    return asked


def parse(answers: Answers) -> Profile:
    has_compiler, compiler = answers.attempt("compiler")
    has_gpu, gpu = answers.attempt("gpu") if "gpu" in answers else (False, "")
    processor = "\n".join(sorted(set(answers.lines("processor"))))
    return Profile(
        home=answers.text("home"),
        memory=parse_meminfo(answers.text("meminfo"))["MemTotal"],
        machine=answers.text("machine"),
        processor=sha256(processor.encode()).hexdigest()[:12],
        libc=answers.text("libc").split()[-1],
        compiler=compiler if has_compiler else "",
        has_rdma=answers.attempt("rdma")[0],
        gpu=parse_gpu(gpu) if has_gpu else None,
        cuda=choose_toolkit(answers.text("nvcc")) if "nvcc" in answers else None,
    )


def parse_gpu(text: str) -> Gpu | None:
    match = re.search(r"^(.+?), (\d+)\.(\d+), ([\d.]+)", text, re.MULTILINE)
    return Gpu(match[1], (int(match[2]), int(match[3])), match[4]) if match else None


def choose_toolkit(text: str) -> Toolkit | None:
    """CUDA 13 before any other; of several, the system's default, and then the newest."""
    ranked = []
    for found, real, version in re.findall(
        r"^(\S+) (\S+) .*\bV(\d+(?:\.\d+)+)", text, re.MULTILINE
    ):
        numbers = tuple(map(int, version.split(".")))
        preferred = numbers[0] == _PREFERRED_CUDA
        ranked.append((preferred, preferred and found == _DEFAULT_NVCC, numbers, real))
    return Toolkit(max(ranked)[3], max(ranked)[2]) if ranked else None
