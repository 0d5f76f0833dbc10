"""A first run with a throttled Hub and registry, beside its build, download and pull alone."""

import random
import time
from functools import partial

from harness.relay import Relay
from harness.results import Result
from harness.stage import only, python, staged
from harness.timing import interleave

from sparkform.agent.segments import CONNECTIONS
from sparkform.lab import CMAKE_OPTIONS, chat_model, llama_cpp_archive
from support.crowd import CONVERGE, trust, trusted_registry
from support.registry import layer
from support.rig import CHAT, MODEL_FILE, REPO, service

ROUNDS = 3
DOWNLOAD_SECONDS, PULL_SECONDS = 75, 45
IMAGE_BYTES = 50 * 10**6
MOST = 1.15


def measure(rounds):
    with (
        staged(1) as rig,
        trusted_registry(rig) as registry,
        Relay(rig.lab.gateway, registry.endpoint, rate=IMAGE_BYTES / PULL_SECONDS) as relay,
    ):
        _declare(rig, registry, f"{rig.lab.gateway}:{relay.port}")
        host = rig.host("a")

        def from_bare(*argv):
            host.wipe()
            trust(host, registry)
            return python(rig, *argv).seconds

        # Every timed build then finds the same compiler cache.
        from_bare(*only(rig, "toolchain", "llama_cpp"))
        rig.hub.rate = chat_model().stat().st_size / CONNECTIONS / DOWNLOAD_SECONDS
        loads = []

        def whole():
            seconds = from_bare(*CONVERGE)
            start = time.perf_counter()
            host.run(f"systemctl restart {CHAT}")
            loads.append(time.perf_counter() - start)
            return seconds

        seconds = interleave(
            rounds,
            build=partial(from_bare, *only(rig, "toolchain", "llama_cpp")),
            download=partial(from_bare, *only(rig, "models")),
            pull=partial(from_bare, *only(rig, "docker", "images")),
            ours=whole,
        )
    ours, load = seconds.pop("ours"), min(loads)
    alone = ", ".join(f"{name} {found:.0f} s" for name, found in seconds.items())
    ratio = (ours - load) / max(seconds.values())
    cells = f"{ours:.0f} s, with a load of {load:.1f} s", f"alone: {alone}", f"{ratio:.2f}"
    return [Result("First run", *cells, f"at most {MOST}", ratio <= MOST)]


def _declare(rig, registry, slow_registry):
    rig.hub.publish(REPO, {MODEL_FILE: chat_model()})
    registry.publish("lab/large:1", [layer({"noise": random.Random(0).randbytes(IMAGE_BYTES)})])
    rig.declare(
        a={
            "llama_cpp": {"archive": str(llama_cpp_archive()), "cmake": CMAKE_OPTIONS},
            "registries": {slow_registry: rig.defaults["registries"][registry.name]},
            "images": [f"{slow_registry}/lab/large:1"],
            "services": {"chat": service()},
        }
    )
    python(rig, "sparkform", "lock")
