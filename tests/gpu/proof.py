"""A real GPU under systemd. host.py runs this inside the host that it makes, in this order.

The model is 12 blocks of Gemma 4 31B with random weights, so its answers mean nothing.
"""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from sparkform.agent.network import request
from support.gguf_models import GEMMA_4_31B
from support.random_weights import write_model
from support.rig import until

FLEET, MODEL = Path("/srv/fleet"), Path("/srv/model.gguf")
SERVICE = {"model": {"file": str(MODEL)}, "context": 4096, "expect": {"ask": "Hi", "contains": ":"}}
SLEEPER = SERVICE | {"start": "on-demand", "memory": "20 GiB", "idle": "30s"}


@pytest.fixture(autouse=True)
def only_in_its_own_host():
    assert socket.gethostname() == "sparkform-gpu-proof", "it deploys to this machine; use host.py"


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout.strip()


def sparkform(*argv, status=0):
    argv = sys.executable, "-m", "sparkform", *argv
    done = subprocess.run(
        argv, cwd=FLEET, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(done.stdout)
    assert done.returncode == status
    return done.stdout


def declare(**keys):
    services = {"chat": SERVICE | {"memory": "20 GiB"} | keys, "one": SLEEPER, "two": SLEEPER}
    host = {"download": "controller", "llama_cpp": {"archive": "/srv/llama.cpp.tar.gz"}}
    host |= {"memory": {"total": "60 GiB"}, "gateway": {}, "services": services}
    (FLEET / "inventories").mkdir(parents=True, exist_ok=True)
    (FLEET / "inventories/default.yaml").write_text(yaml.safe_dump({"hosts": {"@local": host}}))


def answers(model, seconds=120):
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8}
    status, text = request(4000, "/v1/chat/completions", body, timeout=seconds)
    return status == 200 and json.loads(text)["usage"]["completion_tokens"] == 8


def pid_of(name):
    return int(shell(f"systemctl show --value --property=MainPID sparkform-{name}"))


def mebibytes_on_the_gpu():
    return int(shell("nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits").split()[0])


def test_it_builds_and_serves_inside_the_sandbox():
    write_model(MODEL, GEMMA_4_31B.cut_to(12).but(tokenizer=True, quants={"token_embd": "Q8_0"}))
    declare()
    sparkform("apply", "-y")
    assert "no changes" in sparkform("apply", "-y")
    assert answers("chat") and mebibytes_on_the_gpu() > MODEL.stat().st_size / 2**20
    process = Path(f"/proc/{pid_of('chat')}/status").read_text()
    assert "NoNewPrivs:\t1" in process and "CapBnd:\t0000000000000000" in process
    assert "\nUid:\t0\t" not in process


def test_a_swap_on_demand_gives_its_memory_back():
    until(lambda: not (pid_of("one") or pid_of("two")), 120)
    figures = [mebibytes_on_the_gpu()]
    for name, other in (("one", "two"), ("two", "one")):
        began = time.monotonic()
        assert answers(name) and pid_of(name) and not pid_of(other)
        print(f"{name} answered after {time.monotonic() - began:.1f} s")
        figures.append(mebibytes_on_the_gpu())
    until(lambda: not pid_of("two"), 120)
    figures.append(mebibytes_on_the_gpu())
    print("MiB on the GPU with none, one, the other, and none:", figures)
    assert figures[1] > figures[0] + 3000
    assert figures[2:] == pytest.approx([figures[1], figures[0]], abs=100)


def test_a_frozen_server_returns():
    frozen, used, began = pid_of("chat"), mebibytes_on_the_gpu(), time.monotonic()
    assert frozen, "to `kill`, 0 would mean the tests themselves"
    shell(f"kill -STOP {frozen}")
    until(lambda: pid_of("chat") not in (0, frozen) and answers("chat"), 240)
    print(f"it answered again after {time.monotonic() - began:.0f} s")
    assert mebibytes_on_the_gpu() == pytest.approx(used, abs=200)


def test_a_version_that_cannot_start_is_rolled_back():
    declare(args="--chat-template-file /no/such/file")
    assert "its last healthy version is answering again" in sparkform("apply", "-y", status=1)
    assert answers("chat")
    declare()
    sparkform("plan")


def test_the_checks_pass():
    sparkform("verify", "--deep")
