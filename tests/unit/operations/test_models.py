"""Models reach each host once, by the way that the owner chose, and leave only when asked."""

import http.client
import math
import ssl

import pytest

from support.crowd import tiny_model
from support.gguf_models import TINY, write_shards
from support.hub import Proxy
from support.rig import service, until

STORE = "/var/lib/sparkform"


def downloaders(hub):
    return {request.client for request in hub.requests if request.listener == "cdn"}


def stored(host):
    return sorted(path.name for path in host.glob(f"{STORE}/models/*/[!.]*"))


def test_a_download_outlives_the_controller_and_resumes_after_a_power_cut(fake):
    fake.serve(chat=service())
    fake.sparkform("lock")
    host, hub = fake.host("a"), fake.hub
    (size,) = (blob.size for blob in hub.lfs.values())
    hub.reset_counts()
    hub.stall_after = part = size * 40 // 100
    controller = fake.start("pyinfra", "-y", "inventory.py", "deploy.py")
    until(lambda: part in [p.stat().st_size for p in host.glob(f"{STORE}/partial/*")], pause=0.02)
    controller.kill()
    controller.wait()
    assert "models-" in host.run("systemctl show -p Id sparkform.job.*").stdout and not stored(host)

    host.reboot()
    hub.reset_counts()
    hub.stall_after = None
    # The limit runs from the first request, however long the run takes to make it.
    hub.clock = lambda: 0 if len(hub.resolver_requests()) < 2 else math.inf
    hub.limit("resolvers", 6)
    fake.apply()
    assert host.serving() and len(hub.resolver_requests()) == 2
    assert hub.bytes_served == size - part and not host.glob(f"{STORE}/partial/*")


def test_a_gated_model_in_shards_through_a_proxy(fake):
    shards = write_shards(fake.folder / "tiny-F16.gguf", TINY, 3)
    fake.hub.publish("lab/gated-GGUF", {shard.name: shard for shard in shards}, token="hf_planted")
    host, hub = fake.host("a"), fake.hub
    with Proxy(fake.lab.gateway, allow=[hub.url, hub.cdn_url]) as proxy:
        keys = {"proxy": proxy.url, "hub": {"endpoint": hub.url, "token": {"env": "TOKEN"}}}
        fake.declare(a=keys | {"services": {"chat": service(model="lab/gated-GGUF:F16")}})
        assert "gated" in fake.apply(status=2)
        output = fake.apply("-vvv", TOKEN="hf_planted")
    assert len(stored(host)) == 3 and len(proxy.requests) == 6
    assert host.address not in downloaders(hub)
    assert not any("Authorization" in r.headers for r in hub.requests if r.listener == "cdn")
    kept = (path.read_bytes() for path in host.folder.rglob("*") if path.is_file())
    assert "hf_planted" not in output and not any(b"hf_planted" in text for text in kept)


def test_one_host_downloads_and_the_others_copy(fake):
    fake.declare(**{letter: {"services": {"chat": service()}} for letter in "abc"})
    fake.sparkform("lock")
    fake.hub.reset_counts()
    fake.apply()
    hosts = [fake.host(letter) for letter in "abc"]
    assert downloaders(fake.hub) == {hosts[0].address} and all(host.serving() for host in hosts)


def test_the_offer_admits_only_the_runs_hosts_and_a_lost_peer_falls_back_to_the_hub(fake):
    def status_for(asker, port):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        options = {"source_address": (asker.address, 0), "context": context, "timeout": 20}
        (connection := http.client.HTTPSConnection(a.address, port, **options)).request("GET", "/x")
        return connection.getresponse().status

    fake.declare(**{letter: {"services": {"chat": service()}} for letter in "ab"})
    a, b, c = map(fake.host, "abc")
    fake.sparkform("lock")
    fake.hub.stall_after = 4096
    controller = fake.start("sparkform", "apply", "-y")
    until(lambda: "waiting for spark-a" in b.progress() and len(a.offered_ports()) == 2, pause=0.02)
    for port in a.offered_ports():
        assert status_for(b, port) == 403
        with pytest.raises(OSError, match=r"(?i)EOF|reset|pipe"):
            status_for(c, port)

    a.run("systemctl kill sparkform.job.models-*")
    fake.hub.stall_after = None
    assert controller.wait(60) == 1 and "spark-a failed" in fake.output() and b.serving()


def test_prune_keeps_two_versions_and_the_owners_files(fake):
    for number in range(2):
        fake.serve(chat=service(model=tiny_model(fake, number)))
        fake.apply()
    (host := fake.host("a")).put(f"{STORE}/models/mine/notes.txt", "not sparkform's")
    # Neither a removal nor a look at the models may pin anything.
    (lock := fake.inventory.with_suffix(".lock")).unlink()
    assert "stays for going back" in fake.sparkform("prune", "-y")
    assert stored(host) == ["notes.txt", "tiny-0.gguf", "tiny-1.gguf"]
    assert "KiB: lab/tiny-0" in fake.sparkform("prune", "-y", "--previous")
    assert stored(host) == ["notes.txt", "tiny-1.gguf"]
    fake.sparkform("verify", "--deep")
    assert not lock.exists()
    fake.sparkform("destroy", "-y", "--models")
    assert stored(host) == ["notes.txt"]
