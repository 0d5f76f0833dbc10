"""An image of the real SGLang that runs on a CPU.

Its compiled kernels need a GPU or AMX. SGLang imports them, and on this path calls none, so they
are the one part with a stand-in.
"""

import shutil
import subprocess
import sys

from sparkform.lab.cache import cached
from sparkform.lab.image import mirror

# Its own list of what it needs is mostly for GPUs.
ALONE = "sglang==1.0.1 torchvision==0.28.0"
NEEDED = """
torch==2.13.0 transformers==5.19.0 compressed-tensors==0.18.0 xgrammar==0.2.9 openai==2.8.0
openai-harmony==0.0.4 llguidance<2 meteorjson<4 pillow<13 aiohttp anthropic async-timeout blake3
blobfile dill distro easydict einops fastapi gguf interegular IPython jsonschema mistral_common
msgspec ninja nvidia-ml-py partial_json_parser prometheus-client protobuf psutil pybase64
python-dateutil python-multipart pyzmq regex requests scipy sentencepiece setproctitle soundfile
tiktoken uvicorn uvloop watchfiles xxhash zstandard
"""
UNUSED = "torch/test", "torch/include", "triton/backends/*/lib", "triton/backends/*/bin"
KERNELS = """
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*arguments, **options):
        raise NotImplementedError(name)

    return absent
"""
VARIABLES = {
    "PATH": "/usr/bin",
    "PYTHONPATH": "/opt/site",
    "SGLANG_USE_CPU_ENGINE": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
}
SERVER = (
    "sglang.srt.entrypoints.http_server, sglang.srt.managers.scheduler, sglang.srt.models.llama"
)


def install(root):
    assert sys.version_info[:2] == (3, 11), "the image has Python 3.11; use PYTHON=python3.11"
    system = "--mode=root", "--variant=essential", "--include=python3,libgomp1,libstdc++6"
    subprocess.run(["mmdebstrap", *system, "bookworm", root, mirror()], check=True)
    site = root / "opt/site"
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", f"--target={site}"
    subprocess.run([*pip, *NEEDED.split()], check=True)
    subprocess.run([*pip, "--no-deps", *ALONE.split()], check=True)
    (site / "sgl_kernel").mkdir()
    (site / "sgl_kernel/__init__.py").write_text(KERNELS)
    # Beside a PyTorch that is built for a CPU, this file fails. It is of use only for pictures.
    (site / "torchvision/_meta_registrations.py").write_text("")
    for folder in (found for pattern in UNUSED for found in site.glob(pattern)):
        shutil.rmtree(folder)
    subprocess.run(["strip", site / "triton/_C/libtriton.so"], check=True)
    # Otherwise each process of each container would compile all that it imports.
    chroot = shutil.which("chroot"), root, "python3", "-c", f"import {SERVER}"
    subprocess.run(chroot, env=VARIABLES, check=True)


def import_sglang(rig, host, name):
    root = cached("sglang", install)
    # At each start it would import the code of every other kind of model.
    others = {path.stem for path in root.glob("opt/site/sglang/srt/models/*.py")} - {"llama"}
    variables = VARIABLES | {"SGLANG_DISABLED_MODEL_ARCHS": ",".join(sorted(others))}
    settings = " ".join(f"{key}={value}" for key, value in variables.items())
    with subprocess.Popen(["tar", "-c", "-C", root, "."], stdout=subprocess.PIPE) as tar:
        command = f"sudo docker import -c 'ENV {settings}' -c 'WORKDIR /app' - {name}"
        ssh = ["ssh", "-F", rig.lab.ssh_config, host.address, command]
        subprocess.run(ssh, stdin=tar.stdout, check=True)
