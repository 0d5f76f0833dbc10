"""Containers with no model, under real Docker."""

import shutil
import time

import pytest
import yaml

from support.apps import (
    CHAT_PAGE,
    POSTGRES_CLIENT,
    PROMETHEUS,
    PYTHON,
    notes_at,
    postgres_layer,
    prometheus_layer,
    publish_notes,
    python_layer,
    query,
)
from support.checkouts import hashed
from support.clients import KEY, chat
from support.containers import log_in, serving_registry
from support.crowd import tiny_service, trust
from support.registry import layer
from support.rig import ROOT, pid, show, until

USER, VOLUMES = "nvidia", "/var/lib/sparkform/volumes"
SCRAPE = """
global: {scrape_interval: 1s}
scrape_configs:
  - job_name: gateway
    authorization: {credentials_file: /sparkform/files/key}
    static_configs: [{targets: ["gateway:4000"]}]
"""
# As a migration that goes wrong does.
DAMAGING = b"""#!/bin/sh
for file in /prometheus/wal/* /prometheus/chunks_head/*; do echo damaged >$file; done
: >/prometheus/migrated
while [ -n "$HANGS" ]; do sleep 1; done
exit 1
"""
SERVER = b"""
import os
from http.server import HTTPServer, SimpleHTTPRequestHandler
while os.path.exists("data/hungry"):
    os.remove("data/hungry")
    hoard = b"x" * 2**28
HTTPServer((os.environ.get("AT", "0.0.0.0"), 8080), SimpleHTTPRequestHandler).serve_forever()
"""
POSTGRES_FILES = {
    "server.conf": """
listen_addresses = '*'
unix_socket_directories = ''
hba_file = '/etc/postgresql/access/hba.conf'
shared_buffers = 16MB
""",
    "access/hba.conf": "host all all all trust\n",
}


@pytest.fixture
def registry(rig, tmp_path_factory):
    with serving_registry(rig.lab.gateway, tmp_path_factory.mktemp("r"), layer({})) as registry:
        log_in(rig, registry, "a")
        rig.env |= {"KEY": KEY}
        yield registry


def publish(registry, name, *layers, **settings):
    registry.publish(name, layers, **settings)
    return f"{registry.name}/{name}"


def reaches(host, url):
    return not host.run(f"curl -sf -m 2 {url}", check=False).returncode


def test_the_series_of_prometheus_outlast_reboots_upgrades_and_destroy(rig, registry):
    def declare(version, name="monitor", **keys):
        app = {"image": images[version], "port": 9090, "memory": "400 MiB", "health": "/-/ready"}
        app |= {"command": "--config.file=scrape.yml --storage.tsdb.path=/prometheus"}
        app |= {"volumes": {"data": "/prometheus"}}
        app |= {"files": {"scrape.yml": "scrape.yml", "key": {"env": "KEY"}}} | keys
        rig.declare(a={"gateway": {"keys": {"monitor": {"env": "KEY"}}}, "apps": {name: app}})

    def has_its_series():
        until(lambda: query(host, "up"))
        return query(host, "sparkform_key_requests_total", first) == series

    changes = {"1": {}, "2": {"etc/version": b"2"}, "bad": {"bin/prometheus": DAMAGING}}
    images = {
        tag: publish(registry, f"lab/prometheus:{tag}", prometheus_layer(), layer(c), **PROMETHEUS)
        for tag, c in changes.items()
    }
    (rig.folder / "scrape.yml").write_text(SCRAPE)
    declare("1")
    host = rig.host("a")
    assert "monitor runs at http://127.0.0.1:9090" in rig.apply()
    until(lambda: query(host, "sparkform_key_requests_total"))
    first = time.time()
    series = until(lambda: query(host, "sparkform_key_requests_total", first))
    rig.sparkform("verify")
    rig.sparkform("status")
    assert KEY not in host.run("ps -efww; cat /etc/systemd/system/sparkform*.service").stdout
    assert "Server is ready" in rig.sparkform("logs", "monitor")
    host.reboot()
    assert has_its_series()

    declare("2")
    assert "restart monitor: image" in rig.apply()
    assert has_its_series() and not host.run(f"ls -A {VOLUMES}/monitor/.copies").stdout
    declare("bad")
    output = rig.apply(status=1)
    assert "its last healthy version is answering again" in output and "data@set-aside-" in output
    assert has_its_series()

    declare("bad", env={"HANGS": "1"})
    run = rig.start("sparkform", "apply", "-y")
    until(lambda: not host.run(f"ls {VOLUMES}/monitor/data/migrated", check=False).returncode)
    assert "127.0.0.1:9090" not in host.run("ss -ltn").stdout
    host.power_off()
    run.kill()
    host.power_on()
    assert has_its_series()
    assert len(host.run(f"ls {VOLUMES}/monitor/data@set-aside-*/migrated").stdout.split()) == 2

    declare("2", "metrics")
    assert "takes over from monitor" in rig.apply()
    assert has_its_series()
    assert "data of monitor that was set aside" in rig.sparkform("prune", "-y", "--previous")
    assert "--data deletes them" in rig.sparkform("destroy", "-y", "--models")
    assert not host.run(
        "ip link show sparkform0 || nft list tables | grep spark", check=False
    ).stdout
    rig.apply()
    assert has_its_series()

    host.put(f"{VOLUMES}/metrics/backup.tar", "the owner's")
    listed = rig.sparkform("destroy", "--data", "--dry")
    assert "the volumes of metrics: data" in listed
    rig.sparkform("destroy", "-y", "--data")
    assert host.run("find /var/lib/sparkform/volumes -type f").stdout.split() == [
        f"{VOLUMES}/metrics/backup.tar"
    ]


def test_the_lan_reaches_an_app_only_with_listen(rig, registry):
    def declare(**keys):
        app = {"image": image, "port": 8080, "memory": "100 MiB", "volumes": {"data": "/app/data"}}
        rig.declare(a={"storage": "/srv/disk", "apps": {"page": app | keys}})

    image = publish(registry, "lab/page:1", python_layer(SERVER), **PYTHON)
    a, neighbour = map(rig.host, "ab")
    a.run("mkdir /srv/disk; mount -t tmpfs -o size=400m tmpfs /srv/disk")
    declare()
    rig.apply()
    assert a.run("curl -sf 127.0.0.1:8080/data/seed").stdout == "from the image"
    inner = a.run(
        "docker inspect -f '{{.NetworkSettings.Networks.sparkform.IPAddress}}' sparkform-page"
    )
    inner = inner.stdout.strip()
    neighbour.run(f"ip route add {inner} via {a.address}")
    a.run("iptables -P FORWARD ACCEPT; iptables -I FORWARD -j ACCEPT")
    assert not reaches(neighbour, f"{inner}:8080") and not reaches(neighbour, f"{a.address}:8080")
    a.run("systemctl stop sparkform.watch.timer sparkform.watch.service")
    a.run("nft delete table inet sparkform")
    assert reaches(neighbour, f"{inner}:8080")
    a.run("systemctl start sparkform.watch.service sparkform.watch.timer")
    assert not reaches(neighbour, f"{inner}:8080")

    before = pid(a, "sparkform-page.service")
    declare(listen="lan")
    a.run("head -c 200M /dev/zero >/srv/disk/sparkform/volumes/page/data/large")
    assert "a copy of its volumes takes 456 MiB" in rig.apply(status=1)
    assert pid(a, "sparkform-page.service") == before
    a.run("rm /srv/disk/sparkform/volumes/page/data/large")
    rig.apply()
    assert reaches(neighbour, f"{a.address}:8080")

    rig.sparkform("pause", "page")
    assert not a.run("docker ps -q").stdout
    assert rig.report("status")["spark-a"]["services"][0]["state"] == "paused"
    rig.sparkform("resume", "page")
    rig.sparkform("restart", "page")
    assert reaches(a, "127.0.0.1:8080")
    rig.sparkform("plan")


def test_an_app_moves_to_another_host_only_with_its_data(rig, registry):
    here, there = {"apps": {"notes": publish_notes(registry)}}, {}
    a, b = map(rig.host, "ab")
    trust(b, registry)
    rig.declare(a=here, b=there)
    rig.apply()
    assert notes_at(a, "first") == ["first"]
    rig.declare(a=there, b=here)
    output = rig.apply(status=1)
    assert f"spark-a:{VOLUMES}/notes/data" in output and f"spark-b:{VOLUMES}/notes/data" in output
    assert notes_at(a, "second") == ["first", "second"]

    rig.sparkform("pause", "notes")
    archive = a.run(f"tar -c -C / {VOLUMES[1:]}/notes/data | base64").stdout
    b.run("base64 -d | tar -x --numeric-owner -C /", input=archive)
    rig.sparkform("resume", "notes")
    assert notes_at(b) == ["first", "second"] and notes_at(a) is None


def test_an_app_that_passes_its_memory_is_ended_alone(rig, registry):
    host = rig.host("a")
    if "memory" not in host.run("cat /sys/fs/cgroup/cgroup.controllers").stdout:
        pytest.skip("this machine gives lab hosts no memory controller")
    image = publish(registry, "lab/page:1", python_layer(SERVER), **PYTHON)
    app = {"image": image, "port": 8080, "memory": "100 MiB", "volumes": {"data": "/app/data"}}
    rig.declare(a={"apps": {"page": app}, "services": {"chat": tiny_service(rig, 0)}})
    rig.apply()
    before = pid(host)
    host.run(f"touch {VOLUMES}/page/data/hungry; docker kill sparkform-page")
    until(lambda: int(show(host, "NRestarts", "sparkform-page.service")) > 1)
    assert "page took more than its `memory` of 100 MiB" in rig.sparkform("status", status=1)
    assert pid(host) == before


@pytest.mark.long
def test_the_example_for_a_team_converges_with_small_models(rig, registry):
    shutil.copytree(ROOT / "files", rig.folder / "files")
    scrape = rig.folder / "files/prometheus.yml"
    scrape.write_text(scrape.read_text().replace("15s", "1s"))
    hosts = yaml.safe_load((ROOT / "inventories/team.yaml").read_text())["hosts"]
    shared = yaml.safe_load((ROOT / "group_data/team.yaml").read_text())
    apps, numbers = hosts["spark-a"]["apps"], {"chat": 0, "writer": 1, "coder": 2}
    apps["webui"]["image"] = publish(registry, "lab/page:1", python_layer(CHAT_PAGE), **PYTHON)
    apps["prometheus"]["image"] = publish(registry, "lab/prom:1", prometheus_layer(), **PROMETHEUS)
    for keys in hosts.values():
        services = shared["services"] | keys["services"]
        keys["services"] = {n: s | tiny_service(rig, numbers[n]) for n, s in services.items()}
        keys |= {"gateway": shared["gateway"], "memory": {"total": "16 GiB", "reserve": "1 GiB"}}
        del keys["address"], keys["groups"]
    rig.env |= {name: f"{name}-value" for name in ("KEY_WEBUI", "KEY_PROMETHEUS", "WEBUI_SECRET")}
    rig.env |= {"SPARKFORM_KEY": KEY, "WEBUI_ADMIN_PASSWORD": "the-administrators"}
    made = hashed(laptop=KEY, webui="KEY_WEBUI-value", prometheus="KEY_PROMETHEUS-value")
    shared["gateway"]["keys"] = {name: made[name] for name in shared["gateway"]["keys"]}
    rig.declare(a=hosts["spark-a"], b=hosts["spark-b"])
    a, b = map(rig.host, "ab")
    trust(b, registry)
    rig.apply()
    rig.sparkform("verify")
    assert rig.apply().count("no changes") == 2
    assert "coder" in b.run(f"curl -sf {a.address}:8080").stdout
    assert chat(a, "coder") and chat(b, "writer")
    until(lambda: [found["value"][1] for found in query(a, "up") or ()] == ["1"] * 6, 120)
    assert "KEY_WEBUI-value" not in a.run("ps -efww; cat /etc/systemd/system/sparkform*").stdout


def test_postgres_and_its_client_converge_and_return_in_order(rig, registry):
    def starts():
        return host.run("curl -sf -m 2 127.0.0.1:12000/starts", check=False).stdout

    for name, text in POSTGRES_FILES.items():
        (path := rig.folder / "postgresql" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    program = python_layer(POSTGRES_CLIENT)
    image = publish(registry, "lab/client:1", program, WorkingDir="/out", **PYTHON)
    served = {"image": image, "memory": "100 MiB", "health": "/"}
    client = served | {"port": "12000:8080", "after": ["db"]}
    client |= {"user": USER, "mounts": {"~/out": "/out"}}
    page = served | {"port": ":8080", "command": "python3 -m http.server 8080"}
    db = {"image": publish(registry, "lab/postgres:1", postgres_layer(), Entrypoint=["start"])}
    db |= {"memory": "300 MiB", "port": ":5432", "user": "postgres", "volumes": {"data": "/data"}}
    db |= {"files": {"/etc/postgresql": "postgresql"}, "mounts": {"/srv": "/control:ro"}}
    rig.declare(a={"apps": {"client": client, "db": db, "page": page}})
    host, out = rig.host("a"), f"/home/{USER}/out"
    assert f"{out} does not exist" in rig.apply(status=1)
    assert host.run("ls /opt/sparkform", check=False).returncode
    host.run(f"install -d -o {USER} {out}")
    assert "client runs at http://127.0.0.1:12000" in rig.apply()
    # One on trial, and one for its users.
    assert starts() == "2" and host.run(f"stat -c %U {out}/starts").stdout.strip() == USER
    assert not host.run("ss -Hltn 'sport = :5432 or sport = :8080'").stdout

    host.run("touch /srv/hold; sync")
    host.power_off()
    host.power_on()
    until(lambda: show(host, "ActiveState", "sparkform-page") == "active")
    assert "client is waiting for another app: db" in rig.sparkform("status", status=1)
    host.run("rm /srv/hold")
    assert until(starts) == "3" and show(host, "NRestarts", "sparkform-client") == "0"
    rig.sparkform("destroy", "-y", "--data")
    assert host.run(f"cat {out}/starts").stdout == "3"
