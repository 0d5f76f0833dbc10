"""One URL, with real HAProxy, llama-server, and the clients of OpenAI and Anthropic."""

import json
import re
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import updates
from support.clients import GATEWAY, KEY, ask, chat, streaming
from support.crowd import commands_of_an_idle_run, tiny_service
from support.rig import CHAT, pid, send, service, show, until

UNIT = "sparkform.gateway.service"


@pytest.fixture(autouse=True)
def key(rig):
    rig.env["KEY"] = KEY


def replicas(rig, gateway=GATEWAY, **keys):
    """On a and b; c has a gateway alone."""
    serving = {"gateway": gateway, "services": {"chat": service(**keys)}}
    rig.declare(a=serving, b=serving, c={"gateway": gateway})
    return map(rig.host, "abc")


@pytest.mark.real_model
def test_no_stream_is_cut_by_a_change(rig):
    a, b, c = replicas(rig)
    assert f"The gateway is at http://{a.address}:4000/v1" in rig.apply()
    before = pid(a), pid(b)
    with streaming(a) as near, streaming(c) as far:
        gateway = GATEWAY | {"keys": GATEWAY["keys"] | {"guest": {"env": "GUEST"}}}
        replicas(rig, gateway, slots=3, api_key={"env": "OWN"})
        rig.apply(OWN="the-engines-own", GUEST="a-guests")
    assert not set(before) & {pid(a), pid(b)} and not near.failures + far.failures
    assert chat(c, key="a-guests")[0] == 200


def test_requests_go_round_a_replica_that_is_killed_or_frozen(rig):
    a, b, c = replicas(rig)
    rig.apply()
    until(lambda: 'ready{alias="chat"} 2' in ask(c, "/metrics")[1], 10)
    with streaming(c) as far:
        time.sleep(1)
        a.run(f"systemctl mask --runtime {CHAT}")
        send(a, "KILL")
        a.run(f"systemctl stop {CHAT}")
        killed = time.monotonic()
        time.sleep(3)
    assert all(start < killed for start, _, _ in far.failures) and far.longest < 30

    a.run(f"systemctl unmask --runtime {CHAT}; systemctl start {CHAT}")
    until(lambda: all('ready{alias="chat"} 2' in ask(h, "/metrics")[1] for h in (a, b, c)), 10)
    send(b, "STOP")
    for host in (a, b, c):
        until(lambda host=host: 'ready{alias="chat"} 1' in ask(host, "/metrics")[1], 30)
    assert [chat(host, seconds=10)[0] for host in (a, b, c, c)] == [200] * 4


@pytest.mark.long
@pytest.mark.real_model
def test_an_update_takes_replicas_in_turn_behind_a_third_gateway(rig):
    a, b, c = replicas(rig)
    for host in (a, b):
        updates.offer_driver(host, updates.OLD_DRIVER)
        host.run("dpkg --install /srv/updates/nvidia-driver.deb")
        updates.offer_driver(host, updates.NEW_DRIVER)
    rig.apply()
    boots = updates.boot_id(a), updates.boot_id(b)
    with streaming(c) as tally:
        rig.sparkform("ota", "-y", "--limit", "spark-a,spark-b")
    assert not {updates.boot_id(a), updates.boot_id(b)} & set(boots)
    assert not tally.failures and "no changes" in rig.sparkform("plan")


@pytest.mark.real_model
def test_a_lone_service_keeps_a_long_request_through_a_change(rig):
    def declare(**keys):
        serving = {"gateway": GATEWAY, "services": {"chat": service(**keys)}}
        rig.declare(a={"gateway": GATEWAY}, b=serving)

    declare()
    a, b = map(rig.host, "ab")
    rig.apply()
    assert commands_of_an_idle_run(rig, b) == 1
    with ThreadPoolExecutor() as threads, streaming(a) as tally:
        long = threads.submit(chat, a, tokens=300, seconds=200)
        declare(api_key={"env": "KEY"})
        rig.apply()
        assert json.loads(long.result()[1])["usage"]["completion_tokens"] == 300
    assert not tally.failures
    assert "llamacpp:" in ask(a, "/metrics/spark-b/chat")[1]
    with streaming(b) as tally:
        rig.sparkform("restart", "gateway")
    large = {"unread": "x" * 2**24, "content": "Hi", "model": "chat"}
    assert ask(a, "/tokenize", large)[0] == 200 and not tally.failures
    assert 'sparkform_requests_total{alias="chat"} 0' not in (figures := ask(a, "/metrics")[1])
    assert 'responses_total{key="laptop",alias="chat",status="200"}' in figures
    assert not re.search(
        "ALERT|WARNING", b.run(f"journalctl -o cat -u {UNIT} | grep -v peer_").stdout
    )
    rig.sparkform("verify")

    # Only another gateway may use the second port.
    careless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    careless.check_hostname, careless.verify_mode = False, ssl.CERT_NONE
    hop = careless.wrap_socket(socket.create_connection((b.address, 4001)))
    with hop, pytest.raises(OSError, match=r"(?i)certificate.required|reset|pipe|EOF"):
        hop.sendall(b"GET /alive HTTP/1.0\r\n\r\n")
        hop.recv(1)


def test_it_serves_tls_on_one_interface_beside_the_owners_haproxy(rig):
    a = rig.host("a")
    a.run("apt-get update -qq; apt-get install -y haproxy")
    owners, config = pid(a, "haproxy"), a.run("cat /etc/haproxy/haproxy.cfg").stdout
    names = "-subj", "/CN=spark", "-addext", "subjectAltName=IP:192.0.2.7"
    files = "-keyout", rig.folder / "key.pem", "-out", rig.folder / "certificate.pem"
    subprocess.run(["openssl", "req", "-x509", "-nodes", *names, *files], capture_output=True)
    tls = {"certificate": "certificate.pem", "key": {"file": "key.pem"}}
    services = {"chat": tiny_service(rig, api_key={"env": "OWN"})}
    rig.declare(a={"gateway": GATEWAY | {"listen": "vpn0", "tls": tls}, "services": services})
    output = rig.apply("-vvv", OWN="the-engines-own")
    assert "it has no interface vpn0" in output

    a.put("/trusted.pem", (rig.folder / "certificate.pem").read_text())
    body = """--json '{"model": "chat", "prompt": "a", "max_tokens": 1}'"""
    curl = f"curl -sf --cacert /trusted.pem -H @- {body} https://192.0.2.7:4000/v1/completions"
    # As when its program is restarted.
    for _ in range(2):
        a.run("ip link del vpn0; ip link add vpn0 type veth")
        a.run("ip address add 192.0.2.7/24 dev vpn0; ip link set vpn0 up")
        until(lambda: not a.run(curl, input=f"x-api-key: {KEY}", check=False).returncode, 40)
    assert "refused" in ask(a, "/health")[1]
    assert "https://192.0.2.7:4000/v1" in rig.sparkform("status") and rig.sparkform("verify")

    # It is renewed for a day, by someone who does not have the key.
    renewal = "openssl", "req", "-x509", "-days", "1", *names, "-key", *files[1:]
    subprocess.run(renewal, check=True)
    (rig.folder / "key.pem").unlink()
    assert "certificate.pem expires at" in rig.apply()
    a.put("/trusted.pem", (rig.folder / "certificate.pem").read_text())
    a.run(curl, input=f"x-api-key: {KEY}")
    assert "gateway's certificate expires at" in rig.sparkform("status")

    readable = "runuser -u nobody -- grep -rsh '' /etc/sparkform /etc/systemd/system /run/sparkform"
    shown = a.run(f"{readable} /var/lib/sparkform/state; ps -eo args; journalctl").stdout + output
    assert not [secret for secret in (KEY, "the-engines-own", "PRIVATE KEY") if secret in shown]

    rig.declare(a={"services": services})
    assert "remove the gateway" in rig.apply() and show(a, "LoadState", UNIT) == "not-found"
    assert (pid(a, "haproxy"), a.run("cat /etc/haproxy/haproxy.cfg").stdout) == (owners, config)
