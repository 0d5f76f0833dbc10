"""What changes on a host behind sparkform's back is found, shown and put right."""

import re

import pytest

from support import updates
from support.crowd import tiny_service
from support.rig import CHAT, answers, completes, pid, service, until

A, B = "spark-a", "spark-b"
UNIT = f"/etc/systemd/system/{CHAT}"
MODEL = "/var/lib/sparkform/models/*/*.gguf"


def test_what_a_next_start_needs_is_checked_and_one_run_restores_it(rig):
    host = rig.host("a")
    rig.serve(chat=tiny_service(rig))
    rig.apply()
    library = "$(ls /opt/sparkform/builds/*/bin/libggml-base.so.*.*)"
    host.run(
        f"cp {library} /run/library; dd if=/dev/zero of=/run/library bs=4k count=1 conv=notrunc"
    )
    host.run(f"mv /run/library {library}; rm /opt/sparkform/onhost.pyz; chmod 600 {MODEL}")
    host.run("rm -r /var/lib/sparkform/state")
    problems = str(rig.report("status", status=1)[A]["problems"])
    for sign in ("is damaged", "install sparkform's agent", "both copies"):
        assert sign in problems
    assert rig.failing_checks() >= {"test_units_can_start_again", "test_build_is_whole_and_runs"}
    rig.apply()

    running = pid(host)
    host.run("chmod 700 /var/lib/sparkform/models /opt/sparkform/builds/*/bin")
    assert "its next start would fail" in rig.apply() and pid(host) == running
    rig.sparkform("status")
    host.reboot()
    until(lambda: completes(host))

    host.run("rm -r /var/lib/sparkform/state /opt/sparkform/state")
    output = rig.sparkform("destroy", "-y", "--models")
    assert "the user sparkform stays" in output and "earlyoom.service runs on" in output
    assert not completes(host) and not host.run("ls /opt/sparkform", check=False).stdout


@pytest.mark.long
def test_updates_are_followed_and_a_wiped_host_comes_back_from_its_peer(rig, llama_cpp_build):
    source = updates.quick_source(llama_cpp_build, rig.folder / "source")
    library = "/usr/local/lib/libcudart.so.13"
    chat = service(env={"LD_PRELOAD": library})
    keys = {"accelerator": "cuda", "llama_cpp": source, "services": {"chat": chat}}
    rig.declare(a=keys, b=keys)
    a, b = map(rig.host, "ab")
    install_library = f"install /usr/lib/*/libacl.so.1 {library}"
    for host in (a, b):
        updates.make_updatable_spark(host)
        host.run(install_library)
    rig.apply()
    locked, first = rig.inventory.with_suffix(".lock").read_text(), pid(a)
    # In the kernel's other modes, glibc has nothing to ask for.
    if "[madvise]" in a.run("cat /sys/kernel/mm/transparent_hugepage/enabled").stdout:
        assert re.search(r"VmFlags:.* hg", a.run(f"cat /proc/{first}/smaps").stdout)

    a.run(install_library)
    plan = rig.sparkform("plan", status=3)
    assert "replaced NVIDIA libraries" in plan and "replica answers: chat on spark-a" in plan
    rig.apply()
    assert pid(a) != first

    unit = b.run(f"cat {UNIT}").stdout
    b.wipe()
    updates.make_updatable_spark(b)
    b.run(install_library)
    a.run("rm -f /run/cmake-options")
    rig.hub.reset_counts()
    rig.apply("--locked")
    assert answers(b) and b.run(f"cat {UNIT}").stdout == unit
    assert rig.hub.requests == [] and rig.inventory.with_suffix(".lock").read_text() == locked
    assert all(host.run("ls /run/cmake-options", check=False).returncode for host in (a, b))

    updates.offer_cuda(b, "13.1")
    b.run("dpkg --install /srv/updates/cuda-toolkit.deb")
    plan = rig.sparkform("plan", status=3)
    assert "CUDA 13.0.88 -> 13.1.88; llama.cpp needs a new build" in plan
    assert "compile llama.cpp" in plan and f"{A}: no changes" in plan
