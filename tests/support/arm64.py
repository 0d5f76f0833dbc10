"""Debian for arm64 with its kernel and boot loader, and llama.cpp compiled for it."""

import os
import shlex
import shutil
import tarfile
from hashlib import sha256
from pathlib import Path

from sparkform.lab import CMAKE_OPTIONS, llama_cpp_archive
from sparkform.lab.cache import cached
from sparkform.lab.image import COMPILE, CONFIGURE, INSTALLED, bootstrap
from sparkform.lab.programs import run

SETTINGS = Path(__file__).with_name("arm64_settings.sh")
PACKAGES = (
    *(name for name in INSTALLED if name not in ("python3-venv", "ccache", "g++", "make")),
    *("linux-image-arm64", "initramfs-tools", "grub2-common", "grub-efi-arm64-bin", "kmod"),
    *("ibverbs-providers", "libibverbs-dev", "libgomp1", "busybox-static"),
)
# With every driver in it, the initramfs takes minutes to make and to unpack.
FEW_MODULES = """mkdir -p "$1/etc/initramfs-tools/conf.d" && cd "$1/etc/initramfs-tools" &&
printf 'MODULES=list\\nRESUME=none\\n' >conf.d/lab &&
printf 'virtio_pci\\nvirtio_blk\\next4\\n' >modules"""
CROSS = {
    "CMAKE_SYSTEM_NAME": "Linux",
    "CMAKE_SYSTEM_PROCESSOR": "aarch64",
    "CMAKE_C_COMPILER": "aarch64-linux-gnu-gcc",
    "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_INSTALL_RPATH": "$ORIGIN",
    "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
    # The image's libibverbs asks for a newer C library than the compiler has.
    "CMAKE_EXE_LINKER_FLAGS": "-Wl,--allow-shlib-undefined",
    "GGML_CPU_ARM_ARCH": "armv8.2-a+dotprod",
    **dict.fromkeys(("GGML_RPC", "GGML_RPC_RDMA"), "ON"),
    **dict.fromkeys(("GGML_NATIVE", "GGML_CCACHE", "LLAMA_OPENSSL"), "OFF"),
    **dict.fromkeys(("LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES"), "OFF"),
}


def named(kind, *recipe):
    return f"arm64-{kind}-{sha256(repr(recipe).encode()).hexdigest()[:12]}"


def root_folder():
    def make(root):
        settle = f'--customize-hook=chroot "$1" sh -s < {shlex.quote(str(SETTINGS))}'
        bootstrap(root, PACKAGES, "--arch=arm64", f"--essential-hook={FEW_MODULES}", settle)

    return cached(named("image", PACKAGES, SETTINGS.read_text(), CONFIGURE.read_text()), make)


def llama_cpp_folder():
    archive, root = llama_cpp_archive(), root_folder()
    options = CMAKE_OPTIONS | CROSS | {"CMAKE_PROJECT_ggml_INCLUDE": COMPILE}
    options["RDMA_LIB"] = root / "usr/lib/aarch64-linux-gnu/libibverbs.so"
    options["CMAKE_CXX_FLAGS"] = f"-idirafter {root}/usr/include"

    def make(folder):
        with tarfile.open(archive) as source:
            source.extractall(folder.parent, filter="data")
        build = folder.with_name("build")
        settings = (f"-D{name}={value}" for name, value in options.items())
        run("cmake", "-S", folder.with_name("llama.cpp"), "-B", build, *settings)
        targets = "--target", "llama-server", "ggml-rpc-server"
        run("cmake", "--build", build, f"--parallel={os.cpu_count()}", *targets)
        run("aarch64-linux-gnu-strip", *(build / "bin").iterdir())
        shutil.copytree(build / "bin", folder, symlinks=True)

    return cached(named("build", archive.name, CMAKE_OPTIONS, CROSS), make)
