"""`vllm serve`, on one host or as one rank of several."""

from collections.abc import Iterator

from sparkform.engines.base import Published
from sparkform.engines.containers import launch
from sparkform.engines.containers.engine import ContainerEngine
from sparkform.engines.containers.launch import CACHE, Command, Launch
from sparkform.lock.pins import Lock
from sparkform.spec import Service
from sparkform.spec.problems import Invalid

_KEYS = {
    "model": "--model --revision",
    "listen": "--host --uds",
    "port": "--port",
    "alias": "--served-model-name",
    "context": "--max-model-len",
    "slots": "--max-num-seqs",
    "api_key": "--api-key",
    "workers": "--tensor-parallel-size -tp --pipeline-parallel-size -pp --nnodes -n --node-rank -r "
    "--master-addr --master-port --headless",
}
_FLAGS = {flag: f"remove it, and set `{key}`" for key in _KEYS for flag in _KEYS[key].split()}
_FLAGS |= dict.fromkeys(("--ssl-keyfile", "--ssl-certfile"), "end TLS in a proxy in front of it")
_BACKEND = {"--distributed-executor-backend": "remove it: ranks use vLLM's own multi-node mode"}
_COUNTERS = "vllm:prompt_tokens_total", "vllm:generation_tokens_total"
_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_CACHE_ROOT": f"{CACHE}/vllm",
    "TRITON_CACHE_DIR": f"{CACHE}/triton",
    "TORCHINDUCTOR_CACHE_DIR": f"{CACHE}/inductor",
    "FLASHINFER_WORKSPACE_BASE": f"{CACHE}/flashinfer",
    "CUTE_DSL_CACHE_DIR": f"{CACHE}/cute",
    "CUDA_CACHE_PATH": f"{CACHE}/cuda",
}


class Vllm(ContainerEngine):
    keys = frozenset({"context", "draft", "image", "mods", "parallel", "slots", "workers"})
    # A prompt is counted only at its first output token, and till then just the cache fills.
    progress_metrics = (*_COUNTERS, "vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")
    published = (Published("gemma-4-31b nvfp4", None, 6.6),)

    def check(self, service: Service) -> Iterator[Invalid]:
        yield from super().check(service)
        yield from launch.keyed_flags(service, _FLAGS | (_BACKEND if service.workers else {}))
        yield from launch.keyed_variables(service, {"VLLM_API_KEY": "remove it, and set `api_key`"})
        yield from launch.unnamed_draft(
            service, '--speculative-config \'{"model": "{draft}", ...}\''
        )
        if service.parallel and not service.workers:
            yield Invalid("one host has nothing to divide", "add `workers`", at=("parallel",))
        for key in (key for key, model in service.models.items() if model.path and service.workers):
            cause = "a model on one host cannot be brought to the others"
            yield Invalid(cause, "name a repository, or a {file: PATH}", at=(key,))

    def notes(self, service: Service, lock: Lock) -> list[str]:
        found = super().notes(service, lock)
        if service.key and service.listen == "lan":
            found.append("vLLM's key guards /v1, but other routes, such as /metrics, stay open")
        return found

    def needs_second_port(self, service: Service) -> bool:
        """Where ranks meet."""
        return bool(service.workers)

    def command(self, service: Service, given: Launch) -> Command:
        argv: list[object] = ["vllm", "serve", given.paths["model"]]
        argv += ["--served-model-name", given.alias, "--gpu-memory-utilization", given.share]
        argv += ["--max-num-seqs", service.slots]
        argv += ["--max-model-len", service.context] if service.context else []
        argv += ["--runner", "pooling"] if service.task != "chat" else []
        argv += ["--headless"] if given.rank else ["--host", service.bind_address]
        argv += [] if given.rank else ["--port", service.port]
        variables = dict(_VARIABLES)
        if service.workers:
            ranks = len(service.workers) + 1
            argv += [f"--{service.parallel or 'tensor'}-parallel-size", ranks]
            argv += ["--nnodes", ranks, "--node-rank", given.rank]
            argv += ["--master-addr", given.head_address, "--master-port", given.second_port]
            variables["VLLM_HOST_IP"] = given.address
        args = launch.filled(service.args, {"draft": given.paths.get("draft")})
        return Command([*map(str, argv), *args], variables, "VLLM_API_KEY")

    def hosts_reading_at_once(self, service: Service) -> int:
        """A pipeline's hosts read their layers in turn."""
        return 1 if service.parallel == "pipeline" else len(service.workers) + 1


ENGINE = Vllm()
