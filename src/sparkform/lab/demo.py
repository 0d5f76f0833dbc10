"""From two bare hosts to three models at one URL, by the commands that a Spark's owner runs."""

import json
import os
import secrets
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import yaml

from sparkform.lab.errors import LabError
from sparkform.lab.lab import Lab
from sparkform.lab.llama_cpp import CMAKE_OPTIONS, llama_cpp_archive
from sparkform.lab.model import chat_model
from sparkform.starter.scripts import SCRIPTS

QUESTION = "What is the capital of France?"
PORT = 4000


def run_demo() -> None:
    started, key = time.monotonic(), secrets.token_urlsafe()
    build = {"archive": str(llama_cpp_archive(_say)), "cmake": CMAKE_OPTIONS}
    service = {"model": {"file": str(chat_model(_say))}, "context": "2k"}
    sleeper = service | {"start": "on-demand", "memory": "2 GiB"}
    shared = {"gateway": {"listen": "lan", "keys": {"demo": {"env": "DEMO_KEY"}}}}
    with Lab.up("demo", hosts=2, report=_say) as lab:
        lab.cable(("spark-a", 0), ("spark-b", 1))
        hosts = {name: lab.host_entry(name) | shared | {"llama_cpp": build} for name in lab.hosts}
        hosts["spark-a"]["services"] = {"chat": service | {"workers": ["spark-b"]}}
        # It has room for only one of these.
        hosts["spark-b"]["services"] = {"coder": sleeper, "writer": sleeper}
        hosts["spark-b"]["memory"] = {"total": "7 GiB", "reserve": "1 GiB"}
        lab.inventory.write_text(
            yaml.safe_dump({"hosts": hosts, "links": [{"hosts": list(hosts)}]})
        )
        environment = os.environ | {"SPARKFORM_INVENTORY": str(lab.inventory), "DEMO_KEY": key}
        folder = _with_scripts(lab.folder)

        def run(command: str) -> None:
            _say(f"\n$ {command}")
            argv = sys.executable, "-m", *command.split()
            if subprocess.run(argv, cwd=folder, env=environment).returncode:
                raise LabError(f"`{command}` failed; its output is above.")

        for command in ("sparkform check", "pyinfra -y inventory.py deploy.py", "sparkform verify"):
            run(command)
        _say(f"\nQ: {QUESTION}")
        for model in ("chat", "coder", "writer"):
            asked, answer = time.monotonic(), _ask(lab.hosts["spark-a"].address, key, model)
            _say(f"{model}, after {time.monotonic() - asked:.1f} s: {answer}")
        _say("\nOnly one of coder and writer fits, so each request swapped them:")
        run("sparkform logs spark-b/gateway --lines=6")
    _say(f"\nDone in {time.monotonic() - started:.0f} s, and the lab is gone.")


def _with_scripts(spare: Path) -> Path:
    """The current folder if it has an inventory.py and a deploy.py; else `spare`, with `init`'s."""
    if all(Path(name).exists() for name in SCRIPTS):
        return Path()
    for name, text in SCRIPTS.items():
        (spare / name).write_text(text)
    return spare


def _say(text: str) -> None:
    print(text, flush=True)


def _ask(address: str, key: str, model: str) -> str:
    body = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 24, "temperature": 0}
    body["model"] = model
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    url = f"http://{address}:{PORT}/v1/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=120
    ) as reply:
        return str(json.load(reply)["choices"][0]["message"]["content"])
