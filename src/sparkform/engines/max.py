"""Modular's `max serve`, on one host."""

from collections.abc import Iterator

from sparkform.engines.containers import launch
from sparkform.engines.containers.engine import (
    HIDDEN,
    KEYED,
    ONE_POOL,
    UNCOUNTED,
    ContainerEngine,
)
from sparkform.engines.containers.flags import (
    amounts,
    by_flag,
    flags_in,
    keyed,
    not_numbers,
    refused,
)
from sparkform.engines.containers.launch import CACHE, Launch, ServerCommand
from sparkform.lock.pins import Lock
from sparkform.spec import Service
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB

_KEYS = {
    "model": "--model --model-path --huggingface-model-revision",
    "listen": "--host",
    "port": "--port",
    "alias": "--served-model-name",
    "context": "--max-length",
    "slots": "--max-batch-size",
    "accelerator": "--devices",
    "task": "--task",
    "memory": "--device-memory-utilization",
}
_UNCOUNTED = by_flag(
    {
        "--kv-connector --kv-connector-config --enable-kvcache-swapping-to-host "
        "--host-kvcache-swap-space-gb": ONE_POOL,
        "--config-file": HIDDEN,
    }
)
# Bytes beside the share, of which only those above MAX's own default are counted.
_CACHES = "--max-vision-preprocess-cache-bytes", "--max-video-preprocess-cache-bytes"
_USUAL_CACHE = 10 * GIB
_VARIABLES = {
    "MAX_SERVE_HOST": "remove it, and set `listen`",
    "MAX_SERVE_PORT": "remove it, and set `port`",
    "MAX_SERVE_METRICS_ENDPOINT_PORT": "remove it: the lock file has the port",
}


class Max(ContainerEngine):
    keys = frozenset({"context", "health", "image", "mods", "slots"})

    def check(self, service: Service) -> Iterator[Invalid]:
        flags = flags_in(service.args)
        yield from refused(flags, KEYED, keyed(_KEYS))
        yield from refused(flags, UNCOUNTED, _UNCOUNTED)
        yield from not_numbers(flags, _CACHES)
        yield from launch.keyed_variables(service, _VARIABLES)
        if service.key:
            fix = "keep it on localhost, or write `api_key: none` to let anyone in"
            yield Invalid("MAX cannot enforce an API key", fix, at=("api_key",))
        if service.task == "rerank":
            yield Invalid("MAX does not rerank", "use llama.cpp or vLLM", at=("task",))

    def notes(self, service: Service, lock: Lock) -> list[str]:
        return [
            *super().notes(service, lock),
            "MAX is experimental on a GB10. It takes its share of the memory that is free when it "
            "starts, so it may get less than the budget sets aside",
        ]

    def beside_share(self, service: Service) -> dict[str, int]:
        given = amounts(flags_in(service.args))
        return {f: int(given[f]) - _USUAL_CACHE for f in _CACHES if given.get(f, 0) > _USUAL_CACHE}

    def needs_second_port(self, service: Service) -> bool:
        """For its metrics, which every instance with telemetry on would serve on 8001."""
        return True

    def command(self, service: Service, given: Launch) -> ServerCommand:
        argv: list[object] = ["max", "serve", "--model", given.paths["model"]]
        argv += ["--served-model-name", given.alias, "--port", service.port]
        argv += ["--devices", "gpu" if given.gpu else "cpu"]
        argv += ["--device-memory-utilization", given.share, "--max-batch-size", service.slots]
        argv += ["--max-length", service.context] if service.context else []
        argv += ["--task", "embeddings_generation"] if service.task == "embed" else []
        variables = {
            "MAX_SERVE_HOST": service.bind_address,
            "MAX_SERVE_METRICS_ENDPOINT_PORT": str(given.second_port),
            "MAX_SERVE_DISABLE_TELEMETRY": "1",
            "HF_HUB_OFFLINE": "1",
            "MODULAR_CACHE_DIR": f"{CACHE}/max",
        }
        return ServerCommand([*map(str, argv), *service.args], variables)


ENGINE = Max()
