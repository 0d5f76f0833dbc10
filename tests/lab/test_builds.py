import functools
import shutil
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sparkform.lab import CMAKE_OPTIONS
from sparkform.lab.cache import cached
from support.nvidia import hold_gpu_memory, make_spark
from support.rig import CHAT, answers, argv_of, pid, service, show, until
from support.updates import quick_source


def git(folder, *arguments):
    identity = "-c", "user.name=lab", "-c", "user.email=lab@example.org"
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


@pytest.fixture
def upstream(rig, llama_cpp_build):
    """A git repository that lab hosts can fetch from, tagged b1. The demo compiles for real."""
    with tarfile.open(quick_source(llama_cpp_build, rig.folder / "source")["archive"]) as archive:
        archive.extractall(rig.folder, filter="data")
    repo = rig.folder / "llama.cpp"
    for arguments in (
        ["init", "-q"],
        ["add", "-f", "."],
        ["commit", "-qm", "Source"],
        ["tag", "b1"],
    ):
        git(repo, *arguments)
    options = "--export-all", f"--listen={rig.lab.gateway}", f"--base-path={rig.folder}"
    program = f"{git(repo, '--exec-path')}/git-daemon"
    with subprocess.Popen([program, "--reuseaddr", *options]) as daemon:
        yield repo, f"git://{rig.lab.gateway}/llama.cpp"
        daemon.terminate()


def project(rig, cmake_lists):
    """An archive of a source tree whose build does what `cmake_lists` says."""
    tree = rig.folder / "tree"
    (tree / "include").mkdir(parents=True, exist_ok=True)
    (tree / "include/llama.h").touch()
    (tree / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.18)\nproject(x NONE)\n{cmake_lists}"
    )
    return shutil.make_archive(str(rig.folder / "source"), "gztar", rig.folder, "tree")


def test_a_spark_compiles_a_git_ref_for_its_gpu_and_waits_for_that_gpu_at_boot(rig, upstream):
    repo, url = upstream
    host = rig.host("a")
    make_spark(host)
    source = {"repo": url, "ref": "b1", "cmake": CMAKE_OPTIONS}
    rig.declare(a={"accelerator": "cuda", "llama_cpp": source, "services": {"chat": service()}})
    output = rig.apply("-vvv")
    assert "a DGX Spark" in output and "DGX OS 7.6.0" in output and "SERIAL-0042" not in output
    assert {
        "-DGGML_CUDA=ON",
        "-DGGML_RPC=ON",
        f"-DLLAMA_BUILD_COMMIT={git(repo, 'rev-parse', 'HEAD')[:9]}",
        "-DCMAKE_CUDA_ARCHITECTURES=121a-real",
        "-DCMAKE_CUDA_COMPILER=/usr/local/cuda-13.0/bin/nvcc",
    } <= set(host.run("cat /run/cmake-options").stdout.splitlines())
    assert "--device CUDA0" in host.run(f"systemctl cat {CHAT}").stdout
    assert answers(host)

    moved = host.run(
        "cp -a /opt/sparkform/builds/* /tmp/moved; cd /tmp/moved/bin; ldd llama-server.cpu; "
        "./llama-bench --help >/dev/null && ./ggml-rpc-server --help && "
        "./llama-server --version 2>&1"
    ).stdout
    assert "/tmp/moved/bin/libllama" in moved.replace("/./", "/") and "/opt/sparkform" not in moved

    assert rig.failing_checks() == {"test_process_is_on_the_gpu"}
    hold_gpu_memory(host, pid(host), "llama-server", 96581)
    rig.sparkform("verify")
    git(repo, "commit", "-qm", "Later", "--allow-empty")
    git(repo, "tag", "-f", "b1")
    rig.sparkform("plan")

    host.run("mv /usr/bin/nvidia-smi /root/")
    host.reboot()
    until(lambda: show(host, "SubState") == "start-pre")
    assert not answers(host) and not host.run("ls /dev/nvidia-uvm", check=False).stdout
    host.run("mv /root/nvidia-smi /usr/bin/")
    until(lambda: show(host, "ActiveState") == "active")
    assert answers(host) and show(host, "NRestarts") == "0"


def test_a_failing_build_is_explained_and_leaves_the_service_alone(rig, served):
    first = pid(served)
    complaint = "ptxas error: Instruction mma with block scale not supported"
    target = f"add_custom_target(llama-server COMMAND echo {complaint} COMMAND false)"
    archive = project(rig, f"{target}\nadd_custom_target(llama-bench)")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=rig.folder)
    with ThreadingHTTPServer((rig.lab.gateway, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://{rig.lab.gateway}:{server.server_port}/{archive.rpartition('/')[2]}"
        rig.declare(a={"llama_cpp": {"archive": url}, "services": {"chat": service()}})
        output = rig.apply(status=1)
        server.shutdown()
    assert complaint in output and "likely cause" in output and "121a-real" in output
    assert pid(served) == first and answers(served)
    assert len(served.run("ls /opt/sparkform/builds").stdout.split()) == 1


@pytest.mark.skipif(not shutil.which("micromamba"), reason="conda-forge's build needs micromamba")
@pytest.mark.long
@pytest.mark.real_model
def test_an_older_prebuilt_gets_the_flags_that_it_knows(rig):
    def make(folder):
        create = "micromamba", "create", "-qy", "-c", "conda-forge", "-p", folder.with_name("env")
        subprocess.run([*create, "llama.cpp=9222=cpu*"], check=True)
        server = folder.with_name("env") / "bin/llama-server"
        needed = subprocess.check_output(["ldd", server], text=True).split()
        for path in [str(server), *(word for word in needed if "/env/" in word)]:
            target = folder / ("bin" if path == str(server) else "lib")
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)

    older = {"prebuilt": str(cached("llama.cpp-9222", make))}
    # From 32 tokens a batch goes to MKL, which opens libraries that ldd does not list.
    rig.serve(chat=service(llama_cpp=older, ubatch=16))
    rig.apply()
    host = rig.host("a")
    assert "--no-mmap" in argv_of(host) and "--load-mode" not in argv_of(host)
    assert answers(host)
