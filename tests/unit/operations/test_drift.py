"""What changes on a host behind sparkform's back is found, shown and put right."""

import os
import subprocess
from xml.etree import ElementTree

import pytest

from support.rig import CHAT, PORT, service, show, until

A, B = "spark-a", "spark-b"
UNIT = f"/etc/systemd/system/{CHAT}"
MODEL = "/var/lib/sparkform/models/*/*.gguf"
OWN_CHECK = """
def test_the_host_has_its_user(host, node):
    assert host.check_output("id -un") == "nvidia"

def test_the_port_is_unusual(server):
    assert server.port == 1
"""


def problems(fake):
    return str(fake.report("status", status=1)[A]["problems"])


@pytest.fixture
def keyed(fake):
    fake.serve(chat=service(api_key={"env": "KEY"}), spare=service(port=PORT + 1))
    fake.converge(KEY="right")
    return fake.host("a")


def test_checks_of_keys_boots_guards_and_models_fail_and_one_run_mends_all(fake, keyed):
    keyed.run(f"systemctl disable {CHAT}; systemctl stop earlyoom")
    with keyed.glob(MODEL)[0].open("a") as model:
        model.write("more")
    assert fake.failing_checks(KEY="wrong") == {
        "test_service_answers",
        "test_unit_starts_at_boot",
        "test_guards_are_running",
        "test_models_have_their_locked_sizes",
    }
    keyed.messages.clear()
    assert "would not start at boot" in fake.sparkform("plan", status=3)
    assert "InstallAgent" not in keyed.messages
    fake.apply()
    fake.sparkform("verify")


def test_verify_questions_all_hosts_at_once_and_each_service_once(fake):
    services = {"chat": service(), "spare": service(port=PORT + 1)}
    fake.declare(a={"services": services}, b={"services": services})
    fake.converge()
    a, b = fake.host("a"), fake.host("b")
    a.messages.clear()
    b.messages.clear()
    systemctl = a.commands["systemctl"]

    def after_the_other_host(*words):
        until(lambda: "RunSmokeTest" in b.messages, 30, 0.02)
        return systemctl(*words)

    a.commands["systemctl"] = after_the_other_host
    fake.sparkform("verify")
    assert a.messages.count("RunSmokeTest") == 2 and a.messages.count("Inspect") == 2


def test_status_takes_two_commands_however_many_services_a_host_has(fake, keyed):
    keyed.scripts.clear()
    fake.sparkform("status")
    assert len(keyed.scripts) == 2


def test_checks_find_a_damaged_build_and_an_undeclared_service(fake, keyed):
    keyed.glob("/opt/sparkform/builds/*/bin/llama-bench")[0].unlink()
    fake.serve(chat=service(api_key={"env": "KEY"}))
    assert fake.failing_checks() >= {"test_build_is_whole_and_runs", "test_nothing_undeclared_runs"}
    fake.apply()
    fake.sparkform("verify")


def test_checks_find_a_unit_that_was_opened_by_hand(fake, keyed):
    lines = keyed.read(UNIT).replace("127.0.0.1", "0.0.0.0").replace("--key-file", "--model")
    keyed.put(UNIT, lines.replace("--api-key-file", "--slot-save-path"))
    keyed.run(f"systemctl daemon-reload; systemctl restart {CHAT}")
    assert fake.failing_checks() == {
        "test_key_is_enforced",
        "test_key_guards_every_route",
        "test_port_is_open_only_where_declared",
        "test_unit_runs_as_declared",
    }


def test_a_deep_verify_finds_a_flipped_bit_and_the_next_apply_repairs_it(fake, served):
    (model,) = served.glob(MODEL)
    whole, found = model.read_bytes(), model.stat()
    model.write_bytes(whole[:-7] + b"flipped")
    os.utime(model, ns=(found.st_atime_ns, found.st_mtime_ns))
    assert fake.failing_checks("--deep") == {"test_no_rehash_has_found_a_model_damaged"}
    output = fake.apply()
    assert "does not have the hash" in output and "may have loaded a damaged file" in output
    assert model.read_bytes() == whole and fake.events("up") == ["a up chat"]


def test_the_owners_checks_run_beside_sparkforms_and_under_the_owners_pytest(fake, served):
    (fake.folder / "checks").mkdir()
    (fake.folder / "checks/test_own.py").write_text(OWN_CHECK)
    fake.sparkform("verify", "--junit", "out/report.xml", status=1)
    cases = ElementTree.parse(fake.folder / "out/report.xml").iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases}
    assert [name for name in failed if failed[name]] == [f"test_the_port_is_unusual[{A}:chat]"]
    assert {f"test_the_host_has_its_user[{A}]", f"test_service_answers[{A}:chat]"} < {*failed}
    (fake.folder / "conftest.py").write_text('pytest_plugins = ["sparkform.checks.fixtures"]\n')
    assert "1 failed, 1 passed" in fake.run("pytest", "checks", status=1)
    (fake.folder / "conftest.py").unlink()
    fake.run("pytest", "--pyargs", "sparkform.checks")


@pytest.fixture
def spark(fake):
    """It has a link to spark-b."""
    chat = service(listen="lan", api_key={"env": "KEY"}, alias='it\'s "mine"')
    keys = {"accelerator": "cuda", "services": {"chat": chat}}
    fake.declare(a=keys, b={}, links=[{"hosts": [A, B]}])
    (host := fake.host("a")).make_spark()
    fake.converge(KEY="planted-key")
    return host


def test_apply_gives_a_request_that_works_and_status_shows_the_fleet(fake, spark):
    host, curl = spark, fake.apply().splitlines()[-2]
    assert f"http://{host.address}:{PORT}/v1" in curl and "planted-key" not in curl
    reply = subprocess.run(curl, shell=True, env=fake.env, capture_output=True)
    assert b'"completion_tokens"' in reply.stdout
    table = fake.sparkform("status")
    assert all(cell in table for cell in (host.kernel, host.driver, f"{B} up", "No problems"))
    assert any(
        "answering" in row and f"{host.address}:{PORT}/v1" in row for row in table.split("\n")
    )


def test_status_names_each_fault_of_a_host(fake, spark):
    host, fake.lab.largest_packet = spark, 1500
    host.put("/run/reboot-required", "")
    host.put("/proc/meminfo", host.read("/proc/meminfo") + "CmaTotal: 1 kB\nCmaFree: 9700000 kB\n")
    host.gpu_clock, host.on_the_gpu = "96, 702, 0x0000000000000000", {}
    host.run(f"systemctl disable {CHAT}")
    found = problems(fake)
    signs = "waiting for a reboot", "runs on the CPU", "unplug the power", "kho=off"
    signs += "would not start at boot", f"9000 bytes do not reach {B}"
    assert [sign for sign in signs if sign not in found] == []

    asked = []
    hang = 124, "nvidia-smi timed out after 30 s"
    host.commands["nvidia-smi"] = lambda host, *words: asked.append(words) or hang
    found = problems(fake)
    assert "nvidia-smi timed out" in found and "runs on the CPU" not in found and len(asked) == 1


def test_status_says_why_a_service_died_and_which_host_is_lost(fake, spark):
    host = spark
    host.glob(MODEL)[0].write_text("")
    host.run(f"systemctl kill {CHAT}")
    until(lambda: show(host, "SubState") == "auto-restart", pause=0.02)
    host.pass_time(15)
    host.systemd.settle()
    fake.host("b").power_off()
    report = fake.report("status", status=1)
    assert report[A]["services"][0]["state"] == "failed" and not report[A]["links"][0]["up"]
    assert "the model file is damaged" in str(report[A]) and "has 0 bytes" in str(report[A])
    assert "unreachable" in str(report[B]["problems"])
