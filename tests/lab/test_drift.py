"""What changes on a host behind sparkform's back is found, shown and put right."""

import re
from xml.etree import ElementTree

from support import updates
from support.rig import CHAT, answers, pid, service

A, B = "spark-a", "spark-b"
UNIT = f"/etc/systemd/system/{CHAT}"
MODEL = "/var/lib/sparkform/models/*/*.gguf"
OWN_CHECK = """
def test_the_host_has_its_name(host, node):
    assert host.check_output("hostname") == node.name

def test_the_port_is_unusual(server):
    assert server.port == 1
"""


def test_a_deep_verify_finds_a_flipped_bit_and_the_next_apply_repairs_it(rig, served):
    whole, first = served.run(f"sha256sum {MODEL}").stdout, pid(served)
    served.run(f"printf flipped | dd of=$(ls {MODEL}) bs=1 seek=100M conv=notrunc")
    assert rig.failing_checks("--deep") == {"test_no_rehash_has_found_a_model_damaged"}
    output = rig.apply()
    assert "does not have the hash" in output and "may have loaded a damaged file" in output
    assert served.run(f"sha256sum {MODEL}").stdout == whole and pid(served) != first

    (rig.folder / "checks").mkdir()
    (rig.folder / "checks/test_own.py").write_text(OWN_CHECK)
    rig.sparkform("verify", "--junit", "out/report.xml", status=1)
    cases = ElementTree.parse(rig.folder / "out/report.xml").iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases}
    assert [name for name in failed if failed[name]] == ["test_the_port_is_unusual[spark-a:chat]"]
    assert {"test_the_host_has_its_name[spark-a]", "test_service_answers[spark-a:chat]"} < {*failed}
    (rig.folder / "conftest.py").write_text('pytest_plugins = ["sparkform.checks.fixtures"]\n')
    assert "1 failed, 1 passed" in rig.run("pytest", "checks", status=1)
    (rig.folder / "conftest.py").unlink()
    rig.run("pytest", "--pyargs", "sparkform.checks")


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
    assert "replaced NVIDIA libraries" in plan and "Down for a while: chat on spark-a" in plan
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
