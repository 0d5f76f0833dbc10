"""What can be known beforehand is refused before any change."""

import pytest

from support.fake.host import GIB
from support.rig import PORT, service

A = "spark-a"
BARE = "pyinfra", "-y", "inventory.py", "deploy.py"


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        ((*BARE, "--serial"), "--serial"),
        ((*BARE, "--no-wait"), "--no-wait"),
        (("sparkform", "apply", "-y", "--limit", "sprak-a"), A),
        (("sparkform", "apply"), "add -y"),
    ],
)
def test_bad_input_reaches_no_host(fake, argv, said):
    fake.serve(chat=service())
    assert said in fake.run(*argv, status=2) and not fake.host("a").messages


def test_a_plan_writes_nothing_anywhere(fake):
    fake.serve(chat=service())
    assert "start chat: it is new" in fake.sparkform("plan", status=3)
    assert fake.host("a").is_untouched and not fake.inventory.with_suffix(".lock").exists()


def test_a_full_disk_and_a_taken_port_are_both_named(fake):
    host = fake.host("a")
    host.free_disk = 100 * 2**10
    host.launch(["/usr/bin/webserver", "--port", str(PORT)])
    fake.declare(a={"storage": "/mnt/models", "services": {"chat": service()}})
    output = fake.apply(status=1)
    assert "/mnt/models/sparkform" in output and "of disk for" in output
    assert "webserver (pid" in output and f"already listens on port {PORT}" in output
    assert host.is_untouched


def test_the_hosts_real_memory_and_strangers_count(fake):
    (host := fake.host("a")).make_spark()
    host.report_memory(total=119 * GIB)
    host.on_the_gpu = {1: ("/usr/local/bin/python", 96581)}
    fake.declare(a={"accelerator": "cuda", "services": {"chat": service(memory="30 GiB")}})
    assert "94.3 GiB for python (pid 1)" in fake.apply(status=1) and host.is_untouched


def test_a_model_that_the_host_lacks(fake):
    fake.serve(own=service(model={"path": "~/models/own.gguf"}, memory="1 GiB"))
    assert "has no /home/nvidia/models/own.gguf" in fake.apply(status=1)
    assert fake.host("a").is_untouched


def test_a_build_that_cannot_use_the_gpu_is_not_kept(fake):
    (host := fake.host("a")).make_spark()
    works = host.commands["llama-server"]
    host.commands["llama-server"] = lambda host, flag: works(host, flag).replace("CUDA0", "CPU")
    fake.declare(a={"accelerator": "cuda", "services": {"chat": service()}})
    assert "finds no CUDA device" in fake.apply(status=1)
    assert not host.glob("/opt/sparkform/builds/*")


def test_a_refused_host_holds_up_no_other(fake):
    fake.declare(**{letter: {"services": {"chat": service()}} for letter in "abc"})
    a, b, c = map(fake.host, "abc")
    a.free_disk = 0
    c.power_off()
    output = fake.apply(status=1)
    assert f"{A} failed" in output and "spark-c failed: unreachable" in output
    assert a.is_untouched and b.serving() == {"chat"}
