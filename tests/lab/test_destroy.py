import re

from support.containers import contained, log_in, server_layer, serving_registry
from support.gguf_models import TINY, write_shards
from support.rig import BABBLE, PORT, service, until
from support.snapshots import differences, snapshot

A, B = "spark-a", "spark-b"


def test_destroy_waits_its_turn_and_returns_hosts_to_their_first_state(
    rig, llama_cpp_build, tmp_path_factory
):
    hosts = a, _ = rig.host("a"), rig.host("b")
    rig.lab.cable((A, 0), (B, 1))
    # A first file with a dot, as in most whole repositories, makes a hidden folder.
    rig.hub.publish("lab/tiny", {".tiny-F16.gguf": write_shards(rig.folder / "t.gguf", TINY, 1)[0]})
    (rig.folder / "note").write_text("from the controller")
    keys = {"model": "lab/tiny:F16", "files": {"note": "note"}, "env": {"PRIVATE": {"env": "KEY"}}}
    keys |= BABBLE
    rig.env["KEY"] = "secret"
    folder, content = tmp_path_factory.mktemp("registry"), server_layer(llama_cpp_build)
    with serving_registry(rig.lab.gateway, folder, content) as registry:
        log_in(rig, registry)
        for host in hosts:
            host.run("apt-get update && apt-get install -y earlyoom && systemctl start docker")
        first = [snapshot(host) for host in hosts]
        chat = service(workers=[B], api_key={"env": "KEY"}, **keys)
        boxed = contained(registry.image, port=PORT + 1, **keys)
        rig.declare(
            a={"services": {"chat": chat, "boxed": boxed}, "storage": "/srv/new/disk"},
            b={"images": [registry.image]},
            links=[{"hosts": [A, B]}],
        )
        rig.sparkform("lock")
        rig.hub.stall_after = 4096
        controller = rig.start("sparkform", "apply", "-y")
        until(lambda: a.run("ls /opt/sparkform/onhost.pyz", check=False).stdout)
        refusal = rig.sparkform("destroy", "-y", "--limit", A, status=1)
        assert "another run holds this host: root@" in refusal
        rig.hub.stall_after = None
        assert controller.wait(300) == 0, rig.output()

    def changes():
        return [
            line
            for host, was in zip(hosts, first, strict=True)
            for line in differences(was, snapshot(host))
        ]

    kinds = {line.split()[1] for line in changes()}
    assert kinds >= {"path", "unit", "listener", "address", "mtu", "image", "container", "guard"}
    rig.sparkform("destroy", "-y")
    left = changes()
    assert any("/.tiny-F16.gguf: " in line for line in left)
    models_and_their_record = r"\+ \w+ (/srv/new|/var/lib/sparkform)"
    others = [line for line in left if not re.match(models_and_their_record, line)]
    assert not others, "\n".join(others)
    assert ": lab/tiny" in rig.sparkform("destroy", "-y", "--models")
    left = changes()
    assert not left, "\n".join(left)
