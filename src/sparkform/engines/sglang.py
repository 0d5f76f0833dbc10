"""SGLang's server, on one host or as one rank of several."""

from collections.abc import Iterator
from typing import ClassVar

from sparkform.agent.paths import AVAILABLE
from sparkform.engines.containers import launch, objections
from sparkform.engines.containers.engine import (
    HIDDEN,
    KEYED,
    ONE_POOL,
    UNCOUNTED,
    ContainerEngine,
)
from sparkform.engines.containers.failures import FAILURES
from sparkform.engines.containers.flags import (
    amounts,
    by_flag,
    flags_in,
    keyed,
    not_numbers,
    refused,
)
from sparkform.engines.containers.launch import CACHE, KEY_FILE, Launch, ServerCommand
from sparkform.lock.drafters import Offered
from sparkform.lock.pins import Lock
from sparkform.spec import Service
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB

_KEYS = {
    "model": "--model-path --model --revision",
    "listen": "--host",
    "port": "--port",
    "alias": "--served-model-name",
    "context": "--context-length",
    "slots": "--max-running-requests",
    "api_key": "--api-key",
    "memory": "--mem-fraction-static",
    "task": "--is-embedding",
    "accelerator": "--device",
    "workers": "--tp-size --tensor-parallel-size --pp-size --pipeline-parallel-size --nnodes "
    "--node-rank --dist-init-addr --nccl-init-addr",
}
_KEYED = keyed(_KEYS) | by_flag(
    {
        "--ssl-keyfile --ssl-certfile": "remove it, and set `gateway.tls`",
        "--admin-api-key": "remove it: any user of the host could read it",
        "--grpc-mode --smg-grpc-mode": "remove it: sparkform asks over HTTP",
    }
)
# With each, it takes this many gigabytes beside its share.
_COUNTED = "--hicache-size", "--cpu-offload-gb"
_UNSIZED = by_flag({"--enable-hierarchical-cache --hicache-ratio": "add `--hicache-size`"})
_UNCOUNTED = by_flag(
    {
        "--enable-lmcache --enable-flexkv --enable-hisparse --enable-paged-experts": ONE_POOL,
        "--config": HIDDEN,
    }
)
_ALGORITHM, _DRAFT = "--speculative-algorithm", "--speculative-draft-model-path"
# With this variable, its newest releases try to draft in a pipeline.
_PIPELINE_DRAFTS = "SGLANG_ENABLE_PP_SPEC"
_ALGORITHMS = {"mtp": "NEXTN", None: "STANDALONE"}
_ALGORITHMS |= {name: name.upper() for name in ("eagle", "eagle3", "dflash", "dspark")}
KNOWN_FLAGS = {*_KEYED, *_COUNTED, *_UNSIZED, *_UNCOUNTED}
_FAILURES = {
    r"Not enough memory\. Please try to increase|Loaded weights leave no GPU memory": (
        "its share leaves too little for the KV cache; raise `memory`"
    ),
    r"context_length \(\d+\) is greater than the derived": (
        "`context` is more than the model was trained for; lower it"
    ),
    r"argument --api-key: expected one argument": "SGLang takes no key that starts with a dash",
    r"(launch_server\.py|sglang serve): error: ": (
        "SGLang rejects something in `args`; the log names it, and flags move between its releases"
    ),
    r"SGLANG_CPU_OMP_THREADS_BIND is not set": (
        "on a CPU, its ranks need their cores named; set SGLANG_CPU_OMP_THREADS_BIND in `env`"
    ),
    r"No module named '?sglang": "this image has no SGLang; check `image`",
    r"[Ww]atchdog timeout": "one step took SGLang over 300 s; raise `--watchdog-timeout` in `args`",
}
_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    # Otherwise each of the gateway's checks generates a token.
    "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
    "SGLANG_CACHE_DIR": f"{CACHE}/sglang",
    "TRITON_CACHE_DIR": f"{CACHE}/triton",
    "TORCHINDUCTOR_CACHE_DIR": f"{CACHE}/inductor",
    "FLASHINFER_WORKSPACE_BASE": f"{CACHE}/flashinfer",
    "CUDA_CACHE_PATH": f"{CACHE}/cuda",
}
# Hosts of a group may run different things beside it.
_IN_A_GROUP = {"NCCL_CUMEM_ENABLE": "0", "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0"}
# In the container's own memory. SGLang reads a key only from its arguments or from such a file.
KEY_CONFIG = "/dev/shm/sparkform.yaml"
# In ten-thousandths. SGLang needs the rest for activations.
_LARGEST_FRACTION = 9500
# Tuning its kernels has taken up to this much beyond its share. The first flag asks for that, and
# is not passed on, since the releases that tune do so unless they are given the second.
_AUTOTUNE, _NO_AUTOTUNE = "--enable-flashinfer-autotune", "--disable-flashinfer-autotune"
_AUTOTUNE_BYTES = 40 * 10**9
# Older releases reject the flag, and importing one to ask takes many seconds.
_LACKS_THE_FLAG = (
    "import importlib.util, pathlib, sys; "
    'folders = importlib.util.find_spec("sglang").submodule_search_locations; '
    'files = (f for one in folders for f in pathlib.Path(one).rglob("*.py")); '
    'sys.exit(any(b"disable_flashinfer_autotune" in f.read_bytes() for f in files))'
)
_WITHOUT_AUTOTUNING = f"python3 -c '{_LACKS_THE_FLAG}' 2>/dev/null || set -- \"$@\" {_NO_AUTOTUNE}"


class Sglang(ContainerEngine):
    keys = frozenset(
        {"context", "draft", "health", "image", "mods", "parallel", "slots", "workers"}
    )
    failures = _FAILURES | FAILURES
    # The last two count a request only at its end, and are all that older releases have.
    progress_metrics = (
        "sglang:realtime_tokens_total",
        "sglang:num_used_tokens",
        "sglang:prompt_tokens_total",
        "sglang:generation_tokens_total",
    )
    load_metrics: ClassVar = {
        "waiting": ("sglang:num_queue_reqs",),
        "prompt": ("sglang:prompt_tokens_total",),
        "cached": ("sglang:cached_tokens_total",),
        "generated": ("sglang:generation_tokens_total",),
    }
    drafted_metrics = "sglang:spec_verify_calls_total", "sglang:spec_accept_length"
    accepted_metric = "sglang:spec_accept_rate"
    # For data-parallel attention.
    ports_above = 15

    def check(self, service: Service) -> Iterator[Invalid]:
        flags = flags_in(service.args, KNOWN_FLAGS)
        yield from refused(flags, KEYED, _KEYED)
        is_sized = "--hicache-size" in self.beside_share(service)
        yield from refused(flags, UNCOUNTED, _UNCOUNTED | ({} if is_sized else _UNSIZED))
        yield from not_numbers(flags, _COUNTED)
        is_own = service.draft and _DRAFT in _flags(service) and not service.has_auto_draft
        yield from launch.unnamed_draft(service, f"{_DRAFT} {{draft}}" if is_own else None)
        yield from launch.objections_to_ranks(service)
        yield from objections.to_names(service)
        if ":" in (service.alias or ""):
            cause = "SGLang keeps the colon for LoRA adapters, and refuses a name that has one"
            yield Invalid(cause, "write a dash in its place", at=("alias",))
        drafts = "draft" in service.models or _ALGORITHM in _flags(service)
        if drafts and service.parallel == "pipeline" and _PIPELINE_DRAFTS not in service.env:
            fix = "write `parallel: tensor`, or do without the drafter"
            yield Invalid("SGLang does not draft in a pipeline", fix, at=("parallel",))
        if service.task == "rerank":
            cause = "SGLang's rankings are not in the form that clients of /v1/rerank read"
            yield Invalid(cause, "use llama.cpp or vLLM", at=("task",))

    def notes(self, service: Service, lock: Lock) -> list[str]:
        lacking = objections.lacking_for_tools(service, {"--tool-call-parser": " NAME"})
        return [*super().notes(service, lock), *lacking]

    def beside_share(self, service: Service) -> dict[str, int]:
        given = amounts(flags_in(service.args, KNOWN_FLAGS))
        sizes = {flag: int(given[flag] * GIB) for flag in _COUNTED if given.get(flag)}
        return sizes | ({_AUTOTUNE: _AUTOTUNE_BYTES} if _AUTOTUNE in service.args else {})

    def with_drafter(self, service: Service, offered: Offered) -> Service:
        args = (_ALGORITHM, "NEXTN") if offered and _ALGORITHM not in _flags(service) else ()
        return service.model_copy(update={"draft": None, "args": (*service.args, *args)})

    def uses_drafter(self, service: Service) -> bool:
        is_lookup = "NGRAM" in " ".join(service.args).upper()
        return bool(service.draft) or (_ALGORITHM in _flags(service) and not is_lookup)

    def command(self, service: Service, given: Launch) -> ServerCommand:
        argv: list[object] = ["python3", "-m", "sglang.launch_server"]
        argv += ["--model-path", given.paths["model"], "--served-model-name", given.alias]
        argv += ["--host", "127.0.0.1" if given.rank else service.bind_address]
        argv += ["--port", given.port, "--max-running-requests", service.slots]
        argv += ["--context-length", service.context] if service.context else []
        argv += ["--is-embedding"] if service.task == "embed" else []
        argv += [] if given.gpu else ["--device", "cpu"]
        # Without the second, a core spins for ever.
        argv += ["--enable-metrics", "--sleep-on-idle"]
        variables, steps = dict(_VARIABLES), _convert_share(given.memory)
        if service.workers:
            ranks = len(service.workers) + 1
            argv += ["--pp-size" if service.parallel == "pipeline" else "--tp-size", ranks]
            argv += ["--nnodes", ranks, "--node-rank", given.rank]
            argv += ["--dist-init-addr", f"{given.head_address}:{given.second_port}"]
            variables |= _IN_A_GROUP | {"SGLANG_HOST_IP": given.address}
        if service.key and not given.rank:
            # An older release logs all of its settings, the key too, at the level below.
            argv += ["--config", KEY_CONFIG, "--log-level", "warning"]
            text = "printf 'api-key: |-\\n  %s\\n' \"$key\""
            steps.append(f"(umask 077; read -r key <{KEY_FILE}; {text} >{KEY_CONFIG})")
        if service.draft and _ALGORITHM not in _flags(service):
            argv += [_ALGORITHM, _ALGORITHMS[launch.draft_method(service)]]
        if service.draft and _DRAFT not in _flags(service):
            argv += [_DRAFT, given.paths["draft"]]
        own = (word for word in service.args if word != _AUTOTUNE)
        argv += launch.filled(own, {"draft": given.paths.get("draft")})
        if given.gpu and not {_AUTOTUNE, _NO_AUTOTUNE} & set(service.args):
            steps.insert(0, _WITHOUT_AUTOTUNING)
        return ServerCommand(
            list(map(str, argv)),
            variables,
            needs_vocabulary=launch.is_gpt_oss(service),
            steps=steps,
            ranks_agree=True,
            has_ranks=True,
        )


def _flags(service: Service) -> set[str]:
    names = {flag.name for flag in flags_in(service.args)}
    return names | {whole for whole in (_ALGORITHM, _DRAFT) for n in names if whole.startswith(n)}


def _convert_share(memory: int) -> list[str]:
    """SGLang's fraction is of the memory that is available when it starts, and not of the whole."""
    return [
        "while read -r name kib unit; do [ $name != MemAvailable: ] || break; done </proc/meminfo",
        f"parts=$(({memory // 1024} * 10000 / ${{{AVAILABLE}:-$kib}}))",
        f"[ $parts -le {_LARGEST_FRACTION} ] || parts={_LARGEST_FRACTION}",
        'set -- "$@" --mem-fraction-static $(printf 0.%04d $parts)',
    ]


ENGINE = Sglang()
