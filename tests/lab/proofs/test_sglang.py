"""The real SGLang, in an image and on the CPU, behind the gateway."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from huggingface_hub import snapshot_download

from support.clients import GATEWAY, KEY, anthropic_stream, openai_stream, url_of
from support.rig import show, until
from support.sglang_image import import_sglang

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVICE = {"engine": "sglang", "image": "sglang", "model": SMOLLM, "memory": "3 GiB"}
SERVICE |= {"context": 512, "api_key": {"env": "OWN"}}
SERVICE["args"] = "--attention-backend torch_native --max-total-tokens 4096"
# On a CPU it otherwise wants a NUMA node for each rank, even for those of other hosts.
SERVICE["env"] = {"SGLANG_CPU_OMP_THREADS_BIND": "0|1"}
MEMORY = {"memory": {"total": "16 GiB", "reserve": "1 GiB"}}


def says_paris(host):
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    direct = openai.DefaultHttpxClient(trust_env=False)
    url = f"{url_of(host)}/v1"
    client = openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, http_client=direct)
    reply = client.chat.completions.create(
        model="chat", messages=asked, max_tokens=8, temperature=0
    )
    print(text := reply.choices[0].message.content)
    return "Paris" in text


def scheduler(host):
    return int(host.run("pgrep -f '^sglang::scheduler'").stdout)


@pytest.mark.parametrize("letters", ["a", "ab"], ids=["one-host", "two-hosts"])
def test_it_serves_is_found_when_frozen_and_is_rolled_back(rig, letters):
    def declare(**keys):
        names = [host.name for host in hosts]
        chat = SERVICE | {"workers": names[1:]} | keys
        entries = dict.fromkeys(letters, MEMORY)
        entries["a"] = MEMORY | {"gateway": GATEWAY, "services": {"chat": chat}}
        rig.declare([{"hosts": names}] if names[1:] else None, **entries)

    files = Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"]))
    rig.hub.publish(SMOLLM, {path.name: path for path in files.iterdir() if path.is_file()})
    rig.env |= {"KEY": KEY, "OWN": "the-engines-own"}
    head, *workers = hosts = [rig.host(letter) for letter in letters]
    for host in workers:
        rig.lab.cable((head.name, 0), (host.name, 0))
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda host: import_sglang(rig, host, "sglang"), hosts))
    declare()
    rig.apply()
    assert says_paris(head)
    assert rig.env["OWN"] not in head.run("journalctl -a; ps -efww").stdout

    # The web server goes on answering, with its metrics too. In a group, it is a worker's.
    before, run = list(map(scheduler, hosts)), show(head, "InvocationID")
    hosts[-1].run(f"kill -STOP {before[-1]}")
    frozen = time.monotonic()
    until(lambda: show(head, "InvocationID") != run, 180, 3)
    print(f"restarted {time.monotonic() - frozen:.0f} s after it froze")
    logs = "".join(host.run("journalctl").stdout for host in hosts)
    assert re.search(r"the watchdog ends.*no progress", logs)
    until(lambda: show(head, "ActiveState") == "active", 900, 5)
    assert says_paris(head)
    assert all(scheduler(host) != old for host, old in zip(hosts, before, strict=True))

    declare(context=100_000)
    assert "`context` is more than the model was trained for" in rig.apply(status=1)
    assert says_paris(head)
    assert all("--context-length 512 " in host.run("ps -efww").stdout for host in hosts)

    for stream in (openai_stream, anthropic_stream):
        stream(url_of(head), 8)()
    declare()
    rig.apply()
    rig.sparkform("verify")
