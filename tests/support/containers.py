"""A real registry for a rig's hosts, and an image that holds a real llama-server."""

import re
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sparkform.lab.image import image as lab_image
from support.registry import PASSWORD, USER, RealRegistry, layer
from support.rig import MODEL

COMMAND = "llama-server --model {model} --host {host} --port {port} --ctx-size 512 --threads 1"
_LIBRARIES = "c m stdc++ gcc_s gomp selinux acl attr pcre2-8"
_NOT_NEEDED = re.compile(r"__pycache__|config-3|pydoc|_pyrepl|unittest|sitecustomize")

# The lab's GPU takes no memory, and its machine can be smaller than a real load's allowance.
GPU_HOST = {"accelerator": "cuda", "memory": {"reserve": "1 GiB", "accept_freeze_risk": True}}


@cache
def server_layer(build):
    return layer(_server_files(build, _LIBRARIES))


@cache
def vllm_layer(build):
    """With stand-ins for vLLM and SGLang, and a server that is neither."""
    sources = {"bin/vllm": "vllm_server", "app/sglang/launch_server.py": "sglang_server"}
    sources["bin/unknown"] = "unknown_server"
    sources |= {f"{folder}/engine_core.py": "engine_core" for folder in ("bin", "app")}
    scripts = {
        path: b"#!/bin/python3\n" + Path(__file__).with_name(f"{name}.py").read_bytes()
        for path, name in sources.items()
    }
    return layer(python_files(build) | scripts)


def python_files(build=None):
    root, files = lab_image(print), _server_files(build, f"{_LIBRARIES} z expat")
    python = root / "usr/bin" / (root / "usr/bin/python3").readlink()
    modules = (root / "usr/lib" / python.name).rglob("*.*")
    wanted = (p for p in modules if not _NOT_NEEDED.search(str(p)) and p.is_file())
    files |= {str(path.relative_to(root / "usr")): path.read_bytes() for path in wanted}
    return files | {"bin/python3": python.read_bytes()}


def shell_files():
    return _server_files(None, _LIBRARIES)


def _server_files(build, names):
    root = lab_image(print)
    (libraries,) = root.glob("usr/lib/*-linux-gnu")
    files = {f"lib/{p.name}": p for n in names.split() for p in libraries.glob(f"lib{n}.so.?")}
    files |= {f"{lib}/{p.name}": p for lib in ("lib", "lib64") for p in libraries.glob("ld-linux*")}
    programs = "sh", "cp", "rm", "mkdir", "chmod", "sleep"
    files |= {f"bin/{name}": root / "usr/bin" / name for name in programs}
    wanted = (
        p
        for p in (build.iterdir() if build else ())
        if re.search(r"llama-server|\.so\.\d+$", p.name)
    )
    files |= {f"bin/{path.name}": path for path in wanted}
    return {name: path.read_bytes() for name, path in files.items()}


def import_image(rig, host, content, name, folder="app"):
    """As if its owner had built it there."""
    changes = f"--change 'ENV PATH=/bin PYTHONHOME=/' --change 'WORKDIR /{folder}'"
    ssh = "ssh", "-F", rig.lab.ssh_config, host.address
    subprocess.run([*ssh, f"sudo docker import {changes} - {name}"], input=content, check=True)


@contextmanager
def serving_registry(address, folder, content):
    """Its `image` has the one layer `content`."""
    registry = RealRegistry(address, folder)
    registry.start()
    try:
        registry.publish("lab/server:latest", [content])
        registry.image = f"{registry.name}/lab/server:latest"
        yield registry
    finally:
        registry.stop()


def log_in(rig, registry, letters="ab"):
    """Give the rig the registry's password, and have it and its hosts trust the certificate."""
    rig.env |= {"SSL_CERT_FILE": str(registry.certificate), "REGISTRY_KEY": PASSWORD}
    rig.defaults["registries"] = {
        registry.name: {"user": USER, "password": {"env": "REGISTRY_KEY"}}
    }
    for host in map(rig.host, letters):
        host.run("cat >>/etc/ssl/certs/ca-certificates.crt", input=registry.certificate.read_text())


def contained(image, **keys):
    chat = {"engine": "container", "image": image, "model": MODEL, "command": COMMAND}
    return chat | {"memory": "300 MiB"} | keys
