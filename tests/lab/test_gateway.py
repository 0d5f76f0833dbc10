"""One URL, with real HAProxy, llama-server, and the clients of OpenAI and Anthropic."""

import json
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


def served_by(host):
    log = host.run(f"journalctl -q -o cat -u {CHAT} --since=-15s").stdout
    return log.count("processing task")


def test_no_stream_is_cut_by_any_change(rig):
    a, b, c = replicas(rig)
    assert f"The gateway is at http://{a.address}:4000/v1" in rig.apply()
    with streaming(a) as near, streaming(c) as far:
        before = pid(a), pid(b)
        replicas(rig, slots=3, api_key={"env": "OWN"})
        rig.apply(OWN="the-engines-own")
        good = pid(a), pid(b)
        assert not set(before) & set(good)

        replicas(rig, slots=3, api_key={"env": "OWN"}, args=["--temp", "hot"])
        assert "it was left as it is, since chat failed on spark-a" in rig.apply(status=1)
        assert pid(b) == good[1]

        before = pid(a), pid(b)
        rig.sparkform("restart", "chat")
        assert not set(before) & {pid(a), pid(b)}

        before = pid(a), pid(b), pid(a, UNIT)
        for keys in (GATEWAY["keys"] | {"guest": {"env": "GUEST"}}, GATEWAY["keys"]):
            replicas(rig, GATEWAY | {"keys": keys}, slots=3, api_key={"env": "OWN"})
            rig.apply(GUEST="a-guests")
            assert chat(c, key="a-guests")[0] == (200 if "guest" in keys else 401)
        assert (pid(a), pid(b), pid(a, UNIT)) == before
        assert served_by(a) and served_by(b)
    assert not near.failures + far.failures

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


def test_a_lone_service_keeps_its_requests_through_a_change_a_move_and_a_pause(rig):
    def declare(place="a", **keys):
        hosts = {letter: {"gateway": GATEWAY} for letter in "ab"}
        hosts[place]["services"] = {"chat": service(**keys)}
        rig.declare(**hosts)

    declare()
    a, b = map(rig.host, "ab")
    rig.apply()
    assert commands_of_an_idle_run(rig, a) == 1
    with ThreadPoolExecutor() as threads, streaming(b) as tally:
        long = threads.submit(chat, b, tokens=300, seconds=200)
        declare(api_key={"env": "KEY"})
        rig.apply()
        assert json.loads(long.result()[1])["usage"]["completion_tokens"] == 300
        declare("b")
        assert "drop chat on spark-a" in rig.apply()
    assert not tally.failures
    assert "llamacpp:" in ask(a, "/metrics/spark-b/chat")[1]
    rig.sparkform("verify")

    # Only another gateway may use the second port.
    careless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    careless.check_hostname, careless.verify_mode = False, ssl.CERT_NONE
    hop = careless.wrap_socket(socket.create_connection((b.address, 4001)))
    with hop, pytest.raises(OSError, match=r"(?i)certificate.required|reset|pipe|EOF"):
        hop.sendall(b"GET /alive HTTP/1.0\r\n\r\n")
        hop.recv(1)

    rig.sparkform("pause", "spark-b")
    b.reboot()
    declare("b", slots=2)
    assert "changes once it is resumed: slots 4 -> 2" in rig.apply() and not pid(b)
    status, _ = until(lambda: (found := chat(a))[0] and "paused" in found[1] and found)
    assert status == 503 and "paused" in rig.sparkform("status") + rig.sparkform("verify")
    assert "since it is paused" in rig.sparkform("ota", "-y", "-l", "spark-b", status=1)
    assert "slots 4 -> 2" in rig.sparkform("resume", "spark-b") and chat(a)[0] == 200

    b.power_off()
    assert "cannot reach spark-b's" in until(lambda: rig.sparkform("status", status=1))
    assert chat(a)[0] == 503
    rig.sparkform("destroy", "-y", "--models", "-l", "spark-a")
    left = a.run(
        "ls -d /etc/sparkform /etc/systemd/system/sparkform* /run/sparkform/g*", check=False
    )
    assert not left.stdout and not ask(a, "/health")[0]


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
