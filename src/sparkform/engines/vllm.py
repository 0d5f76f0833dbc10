"""`vllm serve`, on one host or as one rank of several."""

import json
import re
from collections.abc import Iterator
from typing import ClassVar

from sparkform.engines.base import Published
from sparkform.engines.containers import launch, objections
from sparkform.engines.containers.engine import (
    HIDDEN,
    KEYED,
    ONE_POOL,
    UNCOUNTED,
    ContainerEngine,
)
from sparkform.engines.containers.flags import (
    Flag,
    amounts,
    by_flag,
    flags_in,
    keyed,
    not_numbers,
    refused,
)
from sparkform.engines.containers.launch import CACHE, Launch, ServerCommand
from sparkform.lock.drafters import Offered
from sparkform.lock.pins import Lock
from sparkform.spec import Service
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB

_KEYS = {
    "model": "--model --revision",
    "listen": "--host --uds",
    "port": "--port",
    "alias": "--served-model-name",
    "context": "--max-model-len",
    "slots": "--max-num-seqs",
    "api_key": "--api-key",
    "memory": "--gpu-memory-utilization --device-memory-utilization --gpu-memory-utilization-gb",
    "workers": "--tensor-parallel-size -tp --pipeline-parallel-size -pp --nnodes -n --node-rank -r "
    "--master-addr --master-port --headless",
}
_KEYED = keyed(_KEYS) | by_flag(
    {"--ssl-keyfile --ssl-certfile": "end TLS in a proxy in front of it"}
)
_IN_A_GROUP = {
    "--distributed-executor-backend": "remove it: ranks use vLLM's own multi-node mode",
    "--disable-log-stats": "remove it: a hung group is found by those statistics",
}
_UNGUARDED = by_flag({"--grpc --grpc-port": "remove it, or `api_key`"})
_UNCOUNTED = by_flag(
    {
        "--kv-transfer-config": "use `--kv-offloading-size`, which is counted",
        "--num-gpu-blocks-override": "use `--kv-cache-memory-bytes`, which is counted",
        "--offload-group-size": ONE_POOL,
        "--data-parallel-size -dp": "remove it, and put the service on each host",
        "--ec-transfer-config --aux-output-config --enable-shm-tensor-arena "
        "--enable-return-routed-experts --mm-tensor-refs-config --max-cpu-loras": "remove it",
        "--config": HIDDEN,
    }
)
# With these values they take nothing.
_IDLE = {"--offload-group-size": 0, "--data-parallel-size": 1, "-dp": 1}
# Each takes this many GiB beside the share. The reserve covers vLLM's own default.
_GIB_BY_DEFAULT = {"--kv-offloading-size": 0, "--cpu-offload-gb": 0, "--swap-space": 4}
_IMAGE_CACHE, _IMAGE_CACHE_GIB, _SERVERS = "--mm-processor-cache-gb", 4, "--api-server-count"
_FIXED_CACHE = "--kv-cache-memory-bytes"
_COUNTED = *_GIB_BY_DEFAULT, _IMAGE_CACHE, _SERVERS, "-asc", _FIXED_CACHE
KNOWN_FLAGS = {*_KEYED, *_IN_A_GROUP, *_UNGUARDED, *_UNCOUNTED, *_COUNTED, "--attention-config"}
# Many releases tell a draft's method by these words in its path, which here has none of them.
_METHODS = {"eagle-": "eagle", "eagle3": "eagle3", "dflash": "dflash"}
_BEFORE_ASSISTANTS = re.compile(r"vllm/vllm-openai:(gemma4(-cu130)?$|v0\.(1?\d|20)\.)")
# Only gpt-oss and Mistral's models do without.
_FOR_TOOLS = {"--enable-auto-tool-choice": "", "--tool-call-parser": " NAME"}
KEY_GUARD = "sparkform.resources.services.host.key_guard.KeyGuard"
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
    keys = frozenset(
        {"context", "draft", "health", "image", "mods", "parallel", "slots", "workers"}
    )
    # A prompt is counted only at its first output token, and till then just the cache fills.
    progress_metrics = (*_COUNTERS, "vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")
    load_metrics: ClassVar = {
        "waiting": ("vllm:num_requests_waiting",),
        "prompt": ("vllm:prefix_cache_queries_total",),
        "cached": ("vllm:prefix_cache_hits_total",),
        "generated": ("vllm:generation_tokens_total",),
    }
    drafted_metrics = ("vllm:spec_decode_num_draft_tokens_total",)
    accepted_metric = "vllm:spec_decode_num_accepted_tokens_total"
    published = (Published("gemma-4-31b nvfp4", None, 6.6),)

    def check(self, service: Service) -> Iterator[Invalid]:
        yield from _check_flags(service)
        yield from launch.keyed_variables(service, {"VLLM_API_KEY": "remove it, and set `api_key`"})
        if service.key and service.env.get("VLLM_USE_RUST_FRONTEND", "0") != "0":
            cause = "the key cannot be made to guard every route of vLLM's Rust front end"
            yield Invalid(cause, "remove it", at=("env", "VLLM_USE_RUST_FRONTEND"))
        config = f'"method": "{method_of(str(service.draft)) or "METHOD"}", "model": "{{draft}}"'
        is_own = _speculates(service) and not service.has_auto_draft
        example = f"--speculative-config '{{{config}, ...}}'" if is_own else None
        yield from launch.unnamed_draft(service, example)
        yield from launch.objections_to_ranks(service)
        yield from objections.to_names(service)
        is_old = _BEFORE_ASSISTANTS.search(service.image or "") and not service.mods
        if is_old and objections.is_assistant(service.draft):
            cause = f"{service.image} is older than Gemma 4's drafters"
            yield Invalid(cause, "name an image with vLLM 0.21, or remove `draft`", at=("draft",))

    def notes(self, service: Service, lock: Lock) -> list[str]:
        found, method = super().notes(service, lock), method_of(str(service.draft))
        if service.key and service.listen == "lan":
            found.append("its key guards every route but /health and /metrics")
        if method and _speculates(service) and not any("method" in word for word in service.args):
            cause = "vLLM may tell a draft's method by its name, which it does not see here"
            found.append(f'warning: {cause}; add "method": "{method}" to `--speculative-config`')
        if not launch.is_gpt_oss(service) and "mistral" not in str(service.model).lower():
            found += objections.lacking_for_tools(service, _FOR_TOOLS)
        return found

    def beside_share(self, service: Service) -> dict[str, int]:
        given = amounts(flags_in(service.args, KNOWN_FLAGS))
        gib = {flag: given.get(flag, usual) - usual for flag, usual in _GIB_BY_DEFAULT.items()}
        # The engine and each API server have a cache of their own.
        copies = 1 + given.get(_SERVERS, given.get("-asc", 1))
        caches = copies * given.get(_IMAGE_CACHE, _IMAGE_CACHE_GIB)
        gib[_IMAGE_CACHE if _IMAGE_CACHE in given else _SERVERS] = caches - 2 * _IMAGE_CACHE_GIB
        return {flag: int(size * GIB) for flag, size in gib.items() if size > 0}

    def fixed_cache(self, service: Service) -> int:
        return int(amounts(flags_in(service.args, KNOWN_FLAGS)).get(_FIXED_CACHE, 0))

    def with_drafter(self, service: Service, offered: Offered) -> Service:
        args = _speculation("mtp") if offered and not _speculates(service) else []
        return service.model_copy(update={"draft": None, "args": (*service.args, *args)})

    def uses_drafter(self, service: Service) -> bool:
        is_lookup = any(word in " ".join(service.args) for word in ("ngram", "suffix"))
        return bool(service.draft) or (_speculates(service) and not is_lookup)

    def command(self, service: Service, given: Launch) -> ServerCommand:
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
        if service.draft and not _speculates(service):
            method = launch.draft_method(service) or "draft_model"
            argv += _speculation(method, given.paths["draft"])
        argv += launch.filled(service.args, {"draft": given.paths.get("draft")})
        is_guarded = bool(service.key and not given.rank)
        # The last middleware is the first to see a request.
        argv += ["--middleware", KEY_GUARD] if is_guarded else []
        words, vocabulary = list(map(str, argv)), launch.is_gpt_oss(service)
        return ServerCommand(
            words, variables, "VLLM_API_KEY", is_guarded, vocabulary, has_ranks=True
        )


def method_of(draft: str) -> str | None:
    return next((method for word, method in _METHODS.items() if word in draft.lower()), None)


def _speculates(service: Service) -> bool:
    """Whether `args` say how."""
    is_named = any("{draft}" in word for word in service.args)
    return is_named or any(f.name.startswith(("--spec", "-sc")) for f in flags_in(service.args))


def _speculation(method: str, model: str | None = None) -> list[str]:
    tokens = 6 if method == "dflash" else 4 if model else 3
    config = {"method": method, "num_speculative_tokens": tokens}
    if model:
        config["model"] = model
    return ["--speculative-config", json.dumps(config)]


def _check_flags(service: Service) -> Iterator[Invalid]:
    given = flags_in(service.args, KNOWN_FLAGS)
    flags = [flag for flag in given if not _is_allowed(flag, service)]
    yield from refused(flags, KEYED, _KEYED)
    yield from refused(flags, UNCOUNTED, _UNCOUNTED)
    yield from not_numbers(flags, _COUNTED)
    if service.workers:
        yield from refused(flags, "cannot be used with `workers`", _IN_A_GROUP)
    if service.key:
        yield from refused(flags, "opens a port that the key does not guard", _UNGUARDED)
    for flag in (flag for flag in flags if flag.name in ("--attention-config", "-ac")):
        if any("hisparse" in value for value in flag.values):
            yield flag.invalid(f"with HiSparse {UNCOUNTED}", ONE_POOL)


def _is_allowed(flag: Flag, service: Service) -> bool:
    """Whether it says what no key can, or changes nothing."""
    if flag.name == "--max-model-len":
        return not service.context and " ".join(flag.values).lower() in ("auto", "-1")
    if flag.name == "--served-model-name":
        return len(flag.values) > 1 and flag.values[0] == service.alias
    return flag.name in _IDLE and flag.amount == _IDLE[flag.name]


ENGINE = Vllm()
