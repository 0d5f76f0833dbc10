"""Binaries that sparkform compiled in a lab host, for work that is not about compiling."""

import subprocess
from hashlib import sha256
from pathlib import Path

from sparkform.lab import CMAKE_OPTIONS, chat_model, llama_cpp_archive
from sparkform.lab.cache import cached
from sparkform.lab.image import image
from sparkform.resources.content.builds import desired
from sparkform.resources.content.builds.host import make as making
from support.hub import Hub
from support.rig import Rig, service


def prebuilt(lab, scratch):
    archive, model = llama_cpp_archive(), chat_model()
    # Without RDMA they need no library that a bare host lacks.
    options = CMAKE_OPTIONS | {"GGML_RPC_RDMA": "OFF"}
    recipe = [archive.name, options, image(print).name]
    recipe += [Path(module.__file__).read_text() for module in (desired, making)]

    def make(folder):
        with Hub(lab.gateway) as hub:
            rig = Rig(lab, hub, folder, scratch)
            source = {"archive": str(archive), "cmake": options}
            chat = service(model={"file": str(model)})
            rig.declare(a={"llama_cpp": source, "services": {"chat": chat}})
            rig.apply()
        compiler = rig.host("a")
        compiler.run("systemctl stop sparkform-chat")
        compiler.run("find /opt/sparkform/builds/*/bin -type f -exec strip {} +")
        folder.mkdir()
        copy = f"ssh -F {lab.ssh_config} {compiler.address} 'tar -cC /opt/sparkform/builds/*/bin .'"
        subprocess.run(f"{copy} | tar -x --no-same-owner", shell=True, check=True, cwd=folder)
        rig.close()

    return cached(f"test-build-{sha256(repr(recipe).encode()).hexdigest()[:12]}", make)


def on_this_machine(program):
    """The words that run one of them here, where the C library may be older than a lab host's."""
    (libraries,) = image(print).glob("usr/lib/*-linux-gnu")
    return [next(libraries.glob("ld-linux*")), "--library-path", libraries, program]
