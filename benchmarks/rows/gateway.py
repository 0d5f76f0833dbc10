"""A request through the gateway beside one to the engine, and a swap beside llama.cpp's router."""

import json
from functools import partial
from itertools import cycle
from pathlib import Path

from harness.results import Result, longer
from harness.stage import python, staged
from harness.timing import interleave

from sparkform.lab import chat_model
from support.clients import GATEWAY, KEY
from support.crowd import CONVERGE
from support.rig import MODEL_FILE, PORT, REPO, argv_of, service, until

ROUNDS = 9
STREAMS, ROUTER = 32, 8080
CLIENT = Path(__file__).parents[1] / "harness/chat_client.py"


def measure(rounds):
    with staged(1) as rig:
        host, rig.env["KEY"] = rig.host("a"), KEY
        rig.hub.publish(REPO, {MODEL_FILE: chat_model()})
        host.put("/opt/client.py", CLIENT.read_text())

        def ask(port, model="chat", **order):
            given = json.dumps({"port": port, "model": model, "key": KEY} | order)
            return float(host.run("python3 /opt/client.py", input=given, timeout=600).stdout)

        def converge(services, **keys):
            rig.declare(a={"gateway": GATEWAY, "services": services} | keys)
            python(rig, *CONVERGE)

        def compare(**order):
            ways = {"gateway": 4000, "direct": PORT}
            return interleave(rounds, **{w: partial(ask, p, **order) for w, p in ways.items()})

        converge({"chat": service(slots=STREAMS, context=4096)})
        first, rate = compare(first_tokens=41), compare(streams=STREAMS, tokens=48)

        program, *_ = argv = argv_of(host)
        model = argv[argv.index("--model") + 1]
        sleeper = service(start="on-demand", memory="1 GiB")
        converge({"a": sleeper, "b": sleeper}, memory={"total": "4.5 GiB", "reserve": "1 GiB"})
        host.run(f"mkdir /srv/models; for name in a b; do ln {model} /srv/models/$name.gguf; done")
        options = f"--models-dir /srv/models --models-max 1 --port {ROUTER} --threads 1 -c 512"
        host.run(f"systemd-run --unit=router {program} {options}")
        until(lambda: not host.run(f"curl -sf 127.0.0.1:{ROUTER}/health", check=False).returncode)

        def swapping(port):
            ask(port, next(names := cycle("ab")), first_tokens=1)
            return lambda: ask(port, next(names), first_tokens=1) / 1000

        swap = interleave(rounds, gateway=swapping(4000), router=swapping(ROUTER))
    added, kept = first["gateway"] - first["direct"], rate["gateway"] / rate["direct"]
    return [
        Result(
            "First token through the gateway",
            f"{first['gateway']:.1f} ms",
            f"direct: {first['direct']:.1f} ms",
            f"{added:+.1f} ms",
            "at most +5 ms",
            added <= 5,
        ),
        Result(
            f"Its throughput at {STREAMS} streams",
            f"{rate['gateway']:.0f} tokens/s",
            f"direct: {rate['direct']:.0f} tokens/s",
            f"{kept:.2f}",
            "at least 0.98",
            kept >= 0.98,
        ),
        longer("A swap on demand", swap["gateway"], "llama.cpp's router", swap["router"], 1),
    ]
