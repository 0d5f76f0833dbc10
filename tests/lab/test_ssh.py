"""Jump hosts, changed host keys, `logs` and `tunnel`."""

import json
import re
import shlex
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from sparkform.lab import OWNER_PASSWORD
from support.gguf_models import TINY, write_shards
from support.rig import BABBLE, CHAT, service, until

A, B = "spark-a", "spark-b"


def reimage(host):
    """Gives it a new host key, and returns the fingerprint."""
    key = "/etc/ssh/ssh_host_ed25519_key"
    host.run(f"rm {key} {key}.pub; ssh-keygen -qt ed25519 -N '' -f {key}; systemctl restart ssh")
    return host.run(f"ssh-keygen -lf {key}.pub").stdout.split()[1]


def test_every_client_goes_through_jump_hosts_and_refuses_a_changed_key(rig):
    a, b, c = map(rig.host, "abc")
    lab_keys = re.search(r"UserKnownHostsFile (.*)", rig.lab.ssh_config.read_text())[1]
    known_hosts, config = rig.folder / "known_hosts", rig.folder / "ssh_config"
    known_hosts.write_text(Path(lab_keys).read_text().replace(f"{a.address} ", "stable-name "))
    subprocess.run(["ssh-keygen", "-qHf", known_hosts], check=True, capture_output=True)
    (rig.folder / "inner").write_text(
        f"Host inner\n HostName {a.address}\n HostKeyAlias stable-name\n ProxyJump spark-c,{B}\n"
    )
    config.write_text(
        f"Include {rig.folder}/inner\nUserKnownHostsFile {known_hosts}\n"
        f"StrictHostKeyChecking accept-new\nInclude {rig.lab.ssh_config}\n"
    )
    for host, only in ((a, b), (b, c)):
        rule = f"ip saddr != {only.address} tcp dport 22 reject with tcp reset"
        host.run(
            f"nft 'table ip only {{ chain i {{ type filter hook input priority 0; {rule}; }}; }}'"
        )
    keys = {"address": "inner", "ssh": {"config": str(config)}}
    model = {"file": str(write_shards(rig.folder / "tiny.gguf", TINY, 1)[0])}
    rig.declare(a=keys | {"services": {"chat": service(model=model, **BABBLE)}})
    rig.apply()
    rig.sparkform("verify")
    assert "spark-a | " in rig.sparkform("logs", "chat")

    fingerprint = reimage(a)
    forget = f"ssh-keygen -R stable-name -f {known_hosts}"
    outputs = [rig.apply(status=1), rig.sparkform("plan", status=1)]
    outputs += [rig.sparkform(*verb, status=1) for verb in (["logs", "chat"], ["verify"])]
    for output in outputs:
        assert "the SSH host key of stable-name has changed" in output
        assert fingerprint in output and forget in output and f"-R {a.address}" not in output
    assert all(forget in output.rpartition("failed")[2] for output in outputs[:2])

    subprocess.run(shlex.split(forget), check=True, capture_output=True)
    rig.sparkform("plan")
    assert "\nstable-name ssh-ed25519 " in known_hosts.read_text()
    fingerprint = reimage(c)
    output = rig.run("pyinfra", "-y", "inventory.py", "deploy.py", status=1)
    assert f"ssh-keygen -R {c.address} " in output and fingerprint in output


def ask_through(url):
    body = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
    request = urllib.request.Request(
        f"{url}/chat/completions", json.dumps(body | {"max_tokens": 12, "temperature": 0}).encode()
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def test_logs_merge_a_group_and_a_tunnel_outlasts_a_restart(rig):
    ssh = {"config": str(rig.lab.ssh_config), "user": "owner", "sudo_password": {"env": "SUDO"}}
    head = {"services": {"chat": service(workers=[B])}}
    rig.declare(a=head, b={"ssh": ssh}, links=[{"hosts": [A, B]}])
    rig.lab.cable((A, 0), (B, 0))
    rig.env["SUDO"] = OWNER_PASSWORD
    rig.apply()
    a, b = map(rig.host, "ab")

    lines = rig.sparkform("logs", "chat").splitlines()
    hosts = [line.split()[2] for line in lines if " | " in line]
    assert set(hosts) == {A, B} and hosts not in (sorted(hosts), sorted(hosts, reverse=True))
    assert [line[:23] for line in lines] == sorted(line[:23] for line in lines)
    without_b = rig.sparkform("logs", "chat", status=1, SUDO="")
    assert "spark-b: sudo wants a password" in without_b and "spark-a | " in without_b

    follower = rig.start("sparkform", "logs", "-f", "-n1", "chat", log="logs.log")
    tunnel = rig.start("sparkform", "tunnel", "chat", "--port=0")
    url, port = until(lambda: re.search(r"(http://127.0.0.1:(\d+)/v1)", rig.output())).groups()
    listening = subprocess.run(["ss", "-Hltn", f"sport = :{port}"], capture_output=True, text=True)
    assert listening.stdout.split()[3::5] == [f"127.0.0.1:{port}"]
    assert "Paris" in ask_through(url)
    time.sleep(3)
    assert "Started" not in rig.sparkform("logs", "chat", "--since=2s")
    assert "--port 0" in rig.sparkform("tunnel", "chat", f"--port={port}", status=2)

    a.run(f"systemctl stop {CHAT}")
    with pytest.raises((ConnectionError, urllib.error.URLError)):
        ask_through(url)
    until(lambda: f"Stopped {CHAT}" in rig.output("logs.log"))
    a.run(f"systemctl start {CHAT}")
    assert "Paris" in ask_through(url)
    for child in (follower, tunnel):
        child.send_signal(signal.SIGINT)
        assert child.wait(10) == 0
    assert "Traceback" not in rig.output() + rig.output("logs.log")
    until(lambda: not any(h.run("pidof journalctl", check=False).stdout for h in (a, b)), 10)
