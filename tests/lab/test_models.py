import math
from hashlib import sha256

from sparkform.lab import chat_model
from support.gguf_models import TINY, write_shards
from support.hub import Proxy
from support.rig import BABBLE, MODEL, MODEL_FILE, REPO, answers, is_untouched, service, until

STORE = "/var/lib/sparkform"


def downloaders(hub):
    return {request.client for request in hub.requests if request.listener == "cdn"}


def test_a_download_outlives_the_controller_and_resumes_after_a_power_cut(rig):
    rig.serve(chat=service())
    rig.sparkform("lock")
    host, size = rig.host("a"), chat_model().stat().st_size
    rig.hub.reset_counts()
    rig.hub.stall_after = part = size * 40 // 100
    controller = rig.start("pyinfra", "-y", "inventory.py", "deploy.py")
    until(
        lambda: str(part) in host.run(f"stat -c %s {STORE}/partial/*", check=False).stdout.split()
    )
    controller.kill()
    assert "models-" in host.run("systemctl list-units --state=active 'sparkform.job.*'").stdout
    assert not host.run(f"find {STORE}/models -name '*.gguf'").stdout

    host.power_off()
    host.power_on()
    rig.hub.reset_counts()
    rig.hub.stall_after = None
    # The limit runs from the first request, however long the run takes to make it.
    rig.hub.clock = lambda: 0 if len(rig.hub.resolver_requests()) < 2 else math.inf
    rig.hub.limit("resolvers", 6)
    assert "HTTP 429; waiting 7 s" in " ".join(rig.apply().split())
    assert answers(host) and len(rig.hub.resolver_requests()) == 2
    first = next(r for r in rig.hub.requests if r.listener == "cdn")
    assert first.headers["Range"].startswith(f"bytes={part}-")
    # The Hub heard nothing of the power cut, and sends a little down the dead connections.
    assert part + rig.hub.bytes_served <= 1.02 * size
    assert not host.run(f"ls {STORE}/partial").stdout


def test_a_gated_model_in_shards_through_a_proxy(rig):
    shards = write_shards(rig.folder / "tiny-F16.gguf", TINY, 3)
    rig.hub.publish("lab/gated-GGUF", {shard.name: shard for shard in shards}, token="hf_planted")
    host = rig.host("a")
    with Proxy(rig.lab.gateway, allow=[rig.hub.url, rig.hub.cdn_url]) as proxy:
        keys = {"proxy": proxy.url, "hub": {"endpoint": rig.hub.url, "token": {"env": "TOKEN"}}}
        rig.declare(a=keys | {"services": {"chat": service(model="lab/gated-GGUF:F16")}})
        assert "gated" in rig.apply(status=2)
        output = rig.apply("-vvv", TOKEN="hf_planted")
    assert len(host.run(f"ls {STORE}/models/*/*.gguf").stdout.split()) == 3
    assert len(proxy.requests) == 6 and host.address not in downloaders(rig.hub)
    assert not any("Authorization" in r.headers for r in rig.hub.requests if r.listener == "cdn")
    assert "hf_planted" not in output + host.run("journalctl -a").stdout
    assert not host.run(f"grep -rl hf_planted /run/sparkform {STORE} /etc", check=False).stdout


def test_the_controller_carries_models_to_storage_in_a_home_folder(rig):
    host = rig.host("a")
    keys = {"download": "controller", "storage": "~/models"}
    rig.declare(a=keys | {"services": {"chat": service()}})
    digest = sha256(chat_model().read_bytes()).hexdigest()
    host.put(f"/home/nvidia/models/sparkform/partial/{digest}", chat_model().read_bytes()[:999])
    rig.apply()
    assert answers(host) and downloaders(rig.hub) == {rig.lab.gateway}
    host.run(f"ls /home/nvidia/models/sparkform/models/*/{MODEL_FILE}")


def test_models_already_on_the_host_are_used_and_never_deleted(rig):
    host, content = rig.host("a"), chat_model().read_bytes()
    cache = f"/home/nvidia/.cache/huggingface/hub/models--{REPO.replace('/', '--')}"
    blob = f"{cache}/blobs/{sha256(content).hexdigest()}"
    host.put(blob, content)
    own = service(model={"path": "~/models/own.gguf"}, memory="1 GiB", port=30001)
    rig.serve(chat=service(model=MODEL), own=own)
    assert "has no /home/nvidia/models/own.gguf" in rig.apply(status=1)
    assert is_untouched(host)

    host.run(f"cd /home/nvidia; install -d -m 700 -o nvidia models; ln -s {blob} models/own.gguf")
    rig.apply()
    assert answers(host) and answers(host, port=30001)
    assert host.address not in downloaders(rig.hub)
    host.run(f"cp --remove-destination {blob} /home/nvidia/models/own.gguf")
    (change,) = rig.report("apply", "-y")["spark-a"]["changes"]
    assert change.startswith("restart own") and "own.gguf has changed since it started" in change
    rig.sparkform("plan")
    rig.sparkform("destroy", "-y", "--models")
    host.run("test -s /home/nvidia/models/own.gguf")


def test_a_full_disk_or_a_taken_port_is_refused_before_any_change(rig):
    host = rig.host("a")
    host.run("mount -t tmpfs -o size=100m none /mnt")
    host.run("systemd-run python3 -m http.server 30000 --bind 127.0.0.1")
    until(lambda: host.run("ss -Hltn sport = :30000").stdout)
    rig.declare(a={"storage": "/mnt/models", "services": {"chat": service()}})
    output = rig.apply(status=1)
    assert "of disk for /mnt/models/sparkform, and has 100 MiB" in output
    assert "python3 (pid" in output and "already listens on port 30000" in output
    assert is_untouched(host)


def test_prune_keeps_two_versions_and_the_owners_files(rig):
    host = rig.host("a")
    for name in ("one", "two"):
        rig.hub.publish(
            f"lab/{name}", {f"{name}.gguf": write_shards(rig.folder / "t.gguf", TINY, 1)[0]}
        )
        rig.serve(chat=service(model=f"lab/{name}", **BABBLE))
        rig.apply()
    host.put(f"{STORE}/models/mine/notes.txt", "not sparkform's")

    def stored():
        return sorted(
            host.run(f"find {STORE}/models -type f ! -name '.*' -printf '%f '").stdout.split()
        )

    # Neither a removal nor a look at the models may pin anything.
    (lock := rig.inventory.with_suffix(".lock")).unlink()
    assert "stays for going back" in rig.sparkform("prune", "-y")
    assert stored() == ["notes.txt", "one.gguf", "two.gguf"]
    assert "KiB: lab/one" in rig.sparkform("prune", "-y", "--previous")
    assert stored() == ["notes.txt", "two.gguf"]
    rig.sparkform("verify", "--deep")
    assert not lock.exists()

    rig.sparkform("destroy", "-y", "--models")
    assert stored() == ["notes.txt"]
