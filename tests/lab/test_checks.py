from support.crowd import tiny_service
from support.rig import CHAT, PORT, service
from support.snapshots import snapshot

UNIT = f"/etc/systemd/system/{CHAT}"


def test_each_check_fails_on_a_host_broken_in_its_way(rig):
    chat = tiny_service(rig, api_key={"env": "KEY"})
    rig.serve(chat=chat, spare=service(model=chat["model"], port=PORT + 1))
    rig.env["KEY"] = "right"
    rig.apply()
    host = rig.host("a")

    host.run(f"systemctl disable {CHAT}; systemctl stop earlyoom")
    host.run("truncate -s +1 /var/lib/sparkform/models/*/*.gguf")
    assert rig.failing_checks(KEY="wrong") == {
        "test_service_answers",
        "test_unit_starts_at_boot",
        "test_guards_are_running",
        "test_models_have_their_locked_sizes",
    }
    before = snapshot(host)
    assert "would not start at boot" in rig.sparkform("plan", status=3)
    assert snapshot(host) == before
    rig.apply()

    host.run("rm /opt/sparkform/builds/*/bin/llama-bench")
    rig.serve(chat=chat)
    assert rig.failing_checks() >= {"test_build_is_whole_and_runs", "test_nothing_undeclared_runs"}
    rig.apply()

    host.run(
        f"sed -i '/--api-key-file/d; s/127.0.0.1/0.0.0.0/; s/--key-file.*/--timeout 60/' {UNIT}"
    )
    host.run(f"systemctl daemon-reload; systemctl restart {CHAT}")
    assert rig.failing_checks() == {
        "test_key_is_enforced",
        "test_key_guards_every_route",
        "test_port_is_open_only_where_declared",
        "test_unit_runs_as_declared",
    }
