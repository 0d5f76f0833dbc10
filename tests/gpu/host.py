"""Give a GPU machine that has no systemd a disposable systemd host, and run proof.py in it.

    python tests/gpu/host.py pack FOLDER    on Debian 12, with a network
    python tests/gpu/host.py run FOLDER     as root on the GPU machine, which needs no network

The host is an overlay of the machine's own root, kept in memory, with a network of its own. The
machine is taken to be Ubuntu 24.04 with CUDA 13, a C++ compiler, CMake and numpy.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
WORK = Path("/var/tmp/sparkform-gpu")
ROOT, NAME = WORK / "root", "sparkform-gpu-proof"
# Those that the machine already has are left out when they are unpacked.
PACKAGES = (
    "systemd systemd-sysv systemd-container libsystemd-shared dbus dbus-bin dbus-daemon "
    "dbus-system-bus-common libdbus-1-3 libapparmor1 libip4tc2 libkmod2 libcryptsetup12 "
    "libargon2-1 libjson-c5 libdevmapper1.02.1 libfdisk1 libseccomp2 sudo earlyoom procps "
    "libproc2-0 iproute2 libbpf1 libelf1 libmnl0 libxtables12 libtirpc3 libbsd0 libcap2-bin "
    "openssh-client openssl haproxy liblua5.3-0 libopentracing1 libopentracing-c-wrapper0"
)


def pack(folder):
    from sparkform.lab import llama_cpp_archive

    (wheels := folder / "wheels").mkdir(parents=True, exist_ok=True)
    shutil.copy(llama_cpp_archive(), folder / "llama.cpp.tar.gz")
    subprocess.run(["apt-get", "download", *PACKAGES.split()], cwd=folder, check=True)
    pip = sys.executable, "-m", "pip", "download", "--quiet", "--python-version=3.12"
    subprocess.run([*pip, "--only-binary=:all:", "-d", wheels, CHECKOUT, "gguf"], check=True)
    for pattern in ("numpy-*", "hf_xet-*"):
        for wheel in wheels.glob(pattern):
            wheel.unlink()


def call(*argv, check=True, **options):
    return subprocess.run(list(map(str, argv)), check=check, **options)


def lay_out(folder):
    WORK.mkdir()
    call("mount", "-t", "tmpfs", "-o", "size=80%", NAME, WORK)
    for name in ("changes", "scratch", "root", "tools"):
        (WORK / name).mkdir()
    layers = f"lowerdir=/,upperdir={WORK}/changes,workdir={WORK}/scratch"
    call("mount", "-t", "overlay", "-o", layers, NAME, ROOT)
    listing = "dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"
    lines = call(*listing, capture_output=True, text=True).stdout.splitlines()
    installed = {line.split()[1].removesuffix("t64") for line in lines if line[:9] == "installed"}
    added = {"cmake"} - installed
    for package in sorted(folder.glob("*.deb")):
        if (name := package.name.partition("_")[0]) not in installed:
            added.add(name)
            files = call("dpkg-deb", "--fsys-tarfile", package, capture_output=True).stdout
            for target in (ROOT, WORK / "tools"):
                options = "--keep-directory-symlink", "--skip-old-files", f"--directory={target}"
                call("tar", "--extract", *options, input=files)
    with (ROOT / "var/lib/dpkg/status").open("a") as status:
        for name in added:
            status.write(f"Package: {name}\nStatus: install ok installed\nVersion: 0\n")
            status.write("Architecture: all\nMaintainer: none\nDescription: unpacked\n\n")
    for program in ("cmake", "nvidia-smi"):
        if not (link := ROOT / "usr/bin" / program).exists():
            link.symlink_to(shutil.which(program))
    (ROOT / "etc/ld.so.conf.d/nvidia-driver.conf").write_text("/usr/local/nvidia/lib64\n")
    (ROOT / "etc/fstab").write_text("")
    (ROOT / "etc/hostname").write_text(f"{NAME}\n")
    (ROOT / "etc/hosts").write_text(f"127.0.0.1 localhost {NAME}\n")
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"
    call(*pip, f"--target={ROOT}/srv/python", *(folder / "wheels").glob("*.whl"))
    shutil.copytree(CHECKOUT, ROOT / "srv/sparkform", symlinks=True)
    shutil.copy(folder / "llama.cpp.tar.gz", ROOT / "srv")
    accounts = "useradd --system messagebus; useradd --system haproxy; systemd-sysusers"
    call("chroot", ROOT, "sh", "-c", f"{accounts}; systemd-machine-id-setup", check=False)
    (ROOT / "etc/sudoers").chmod(0o440)
    if not (rules := ROOT / "etc/pam.d/sudo").exists():
        shutil.copy(ROOT / "etc/pam.d/su", rules)


def boot():
    """Give nspawn's process, and the id of the host's own first one."""
    if not os.path.ismount("/sys/fs/cgroup"):
        call("mount", "-t", "cgroup2", "none", "/sys/fs/cgroup")
    # The driver's files are often mounts of their own, which an overlay does not show.
    mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
    shared = [f"--bind-ro={path}" for path in mounts if path.startswith(("/usr/", "/opt/"))]
    shared += [f"--bind={node}" for node in Path("/dev").glob("nvidia*")]
    libraries = (path.parent for path in (WORK / "tools").rglob("*.so*"))
    settings = {"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1", "SYSTEMD_SECCOMP": "0"}
    settings["LD_LIBRARY_PATH"] = ":".join(sorted(set(map(str, libraries))))
    options = "--boot --register=no --keep-unit --private-network --console=passive --timezone=off"
    options += " --resolv-conf=off --link-journal=no --capability=CAP_IPC_LOCK"
    program = WORK / "tools/usr/bin/systemd-nspawn"
    argv = [program, *options.split(), f"--directory={ROOT}", f"--machine={NAME}", *shared]
    nspawn = subprocess.Popen(
        argv, env=os.environ | settings, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    time.sleep(5)
    children = call("pgrep", "--parent", nspawn.pid, capture_output=True, text=True).stdout
    return nspawn, int(children.split()[0])


def run(folder, *options):
    lay_out(folder)
    nspawn, first = boot()
    code = "/srv/sparkform/src:/srv/sparkform/tests:/srv/python"
    inside = (
        "nsenter",
        f"--target={first}",
        "--all",
        "--root",
        "--wd",
        "env",
        "--ignore-environment",
    )
    inside += "HOME=/root", f"PYTHONPATH={code}", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
    try:
        call(*inside, "ldconfig")
        pytest = sys.executable, "-um", "pytest", "-svx", "--noconftest", "--durations=0"
        return call(*inside, *pytest, *options, "/srv/sparkform/tests/gpu/proof.py", check=False)
    finally:
        nspawn.terminate()
        nspawn.wait()
        call("umount", "--lazy", ROOT, WORK)
        WORK.rmdir()


if __name__ == "__main__":
    if sys.argv[1] == "pack":
        pack(Path(sys.argv[2]).resolve())
    else:
        sys.exit(run(Path(sys.argv[2]).resolve(), *sys.argv[3:]).returncode)
