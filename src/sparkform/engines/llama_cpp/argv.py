"""Command lines, in the dialect that a build's own --help gives, and their variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sparkform.engines.llama_cpp import flags
from sparkform.engines.llama_cpp.conversations import SIMILARITY, checkpoint_step, parked_bytes
from sparkform.engines.llama_cpp.drafting import kind_of
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.engines.llama_cpp.sizing import settings_for
from sparkform.engines.llama_cpp.weights import left_on_disk
from sparkform.lock.gguf_names import shards_of
from sparkform.lock.shape import Shape
from sparkform.spec import Service
from sparkform.spec.problems import Invalid, suggest
from sparkform.spec.scalars import MIB

_LOAD_FLAGS = {"-lm", "--load-mode", "LOAD_MODE", "--mmap", "--no-mmap", "NO_MMAP", "MMAP"}
_POOLING_FLAGS = {"--pooling", "POOLING"}
_STEP_FLAGS = "-cms --checkpoint-min-step CHECKPOINT_MIN_SPACING_NT"
_IDLE_FLAGS = "--cache-idle-slots --no-cache-idle-slots CACHE_IDLE_SLOTS NO_CACHE_IDLE_SLOTS"
_SUCCESSORS = {"--no-mmap": "remove it: sparkform already loads without mmap"}


@dataclass(frozen=True)
class ServerSetup:
    """What a service's command depends on, beyond its YAML."""

    program: str
    # Each flag of the build and the hint at its value; None before the build exists.
    known_flags: Mapping[str, str] | None
    alias: str
    gpu: bool
    # By the key that names each: model, mmproj, draft.
    paths: Mapping[str, str]
    shapes: Mapping[str, Shape]
    key_file: str | None = None
    workers: Sequence[str] = ()
    # Layers for each worker, and then for the head.
    layers: Sequence[int] = ()


def server_argv(service: Service, setup: ServerSetup) -> list[str]:
    """The user's `args` come last, where they win."""
    settings, shape = _within_the_build(service, setup), setup.shapes.get("model")
    overridden, given = flags.counted(service), {o.name for o in flags.options_of(service)}
    known, argv = setup.known_flags, [setup.program]

    def add(*words: object) -> None:
        argv.extend(map(str, words))

    def offer(*spellings: str) -> None:
        """The first spelling that the build has. One with none also lacks the behaviour."""
        usable = (s for s in spellings if known is None or s.split()[0] in known)
        add(*next(usable, "").split())

    add("--model", setup.paths["model"], "--alias", setup.alias)
    add("--host", service.bind_address, "--port", service.port)
    if setup.key_file:
        add("--api-key-file", setup.key_file)
    add("--ctx-size", settings.context, "--parallel", settings.slots)
    add("--ubatch-size", settings.ubatch)
    if service.kv_cache_type != "f16":
        add("--cache-type-k", service.kv_cache_type, "--cache-type-v", service.kv_cache_type)
    takes_value = known is None or known.get("--flash-attn")
    defaults = {
        "batch": [f"--batch-size {settings.batch}"],
        "unified": ["--kv-unified" if settings.unified else "--no-kv-unified"],
        "flash_attention": ["--flash-attn on" if takes_value else "--flash-attn"],
        "prompt_cache": [f"--cache-ram {settings.prompt_cache // MIB}"],
        "checkpoints": [f"--{kind}-checkpoints {settings.checkpoints}" for kind in ("ctx", "swa")],
    }
    for setting, spellings in defaults.items():
        if setting not in overridden:
            offer(*spellings)
    if settings.unified and settings.slots > 1:
        add("--kv-unified-per-slot", settings.longest)
    if service.task == "chat":
        for names, words in _for_conversations(settings).items():
            if given.isdisjoint(names.split()):
                offer(words)
    # Fitting would quietly shrink the context or move layers to the CPU.
    offer("--fit off")
    if not given & _LOAD_FLAGS:
        offer("--load-mode none", "--no-mmap")
    if shape and left_on_disk(shape, settings):
        if known is not None and "--lazy-mode" not in known:
            cause = "this build of llama.cpp has no `--lazy-mode`, on which the claim rests"
            raise Invalid(cause, "use a newer one, or set `env: {LLAMA_ARG_LAZY_MODE: 'off'}`")
        if "lazy" not in overridden:
            add("--lazy-mode", "on")
    add(*_placement(setup, with_layers=not given.intersection(flags.GPU_LAYERS)))
    local_device = "CUDA0" if setup.gpu else "none"
    if "mmproj" in setup.paths:
        add("--mmproj", setup.paths["mmproj"])
        if setup.workers:
            offer(f"--mmproj-device {local_device}")
    if "draft" in setup.paths:
        add("--model-draft", setup.paths["draft"], "--device-draft", local_device)
        add("--gpu-layers-draft", 999 if setup.gpu else 0)
        is_sharded = len(shards_of(setup.paths["draft"])) > 1
        kind = _unrecognised(setup.shapes.get("draft"), is_sharded)
        kind = None if "speculation" in overridden else kind
        if kind and (known is None or kind in known.get("--spec-type", "")):
            add("--spec-type", kind)
    if service.task == "chat" and not given & {"--jinja", "--no-jinja", "JINJA"}:
        offer("--jinja")
    if service.task != "chat":
        add("--embeddings" if service.task == "embed" else "--reranking")
    if service.task == "embed" and shape and not shape.has_pooling and not given & _POOLING_FLAGS:
        add("--pooling", "mean")
    add("--metrics", *service.args)
    # An older build's cache must be smaller than its owner's flag says.
    if overridden.get("prompt_cache", 0) > settings.prompt_cache:
        offer(*defaults["prompt_cache"])
    return argv


def _within_the_build(service: Service, setup: ServerSetup) -> Settings:
    """Have an older build keep within the claim, and fail no request."""
    settings, known = settings_for(service, setup.shapes, setup.gpu), setup.known_flags
    if known is None:
        return settings
    if settings.unified and "--kv-unified-per-slot" not in known:
        settings = replace(settings, context=settings.longest, slots=1)
    # Builds up to May 2026 save a prompt before they make room, and always keep one. This flag is
    # the first that came later.
    if "--load-mode" not in known and (shape := setup.shapes.get("model")):
        prompt = parked_bytes(shape, settings, setup.shapes.get("draft"), settings.longest)
        room = settings.prompt_cache - prompt
        settings = replace(settings, prompt_cache=room if room >= prompt else 0)
    return settings


def _for_conversations(settings: Settings) -> dict[str, str]:
    """Give the words that keep conversations warm, by the owner's flags that replace each."""
    return {
        "-sps --slot-prompt-similarity": f"--slot-prompt-similarity {SIMILARITY}",
        _STEP_FLAGS: f"--checkpoint-min-step {checkpoint_step(settings)}",
        # Every slot would wait at each request while the idle ones are copied.
        _IDLE_FLAGS: "--no-cache-idle-slots",
    }


def server_variables(settings: Settings) -> dict[str, str]:
    """Defaults, which a service's `env` overrides."""
    # The GPU waits while each checkpoint and cached prompt is copied into newly allocated memory,
    # and with small pages most of that wait is page faults.
    return {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"} if settings.huge_pages else {}


def worker_argv(program: str, address: str, port: int, gpu: bool) -> list[str]:
    # Without a device named, a worker that has lost its GPU offers its CPU.
    device = "CUDA0" if gpu else "CPU"
    return [program, "--host", address, "--port", str(port), "--device", device, "--cache"]


def check_against_build(service: Service, known: Mapping[str, str]) -> None:
    """Catches a flag that is sure to be fatal while the old version is still serving."""
    needed = ["--rpc"] if service.workers else []
    words = pairwise(("", *(word.replace("_", "-") for word in service.args)))
    for previous, word in words:
        could_be_a_value = known.get(previous)
        if word.startswith("--") and not could_be_a_value:
            needed.append(word)
    for flag in needed:
        if flag not in known:
            fix = _SUCCESSORS.get(flag) or suggest(flag, known, "remove it, or use another build")
            raise Invalid(f"this build of llama.cpp has no `{flag}`", fix)


def _placement(setup: ServerSetup, with_layers: bool) -> list[object]:
    """Naming the device makes a missing GPU an error, and not a slow service."""
    devices = [f"RPC{index}" for index in range(len(setup.workers))]
    devices += ["CUDA0"] if setup.gpu else []
    counts = setup.layers[: len(devices)]
    words: list[object] = ["--rpc", ",".join(setup.workers)] if setup.workers else []
    words += ["--device", ",".join(devices) or "none"]
    if with_layers:
        words += ["--n-gpu-layers", 999 if setup.gpu else sum(counts)]
    return [*words, "--tensor-split", ",".join(map(str, counts))] if setup.workers else words


def _unrecognised(draft: Shape | None, is_sharded: bool) -> str | None:
    """Give its type, unless llama.cpp finds it: in the one file of a DFlash or MTP head."""
    kind = kind_of(draft) if draft else "draft-simple"
    is_assistant = draft and draft.architecture == "gemma4-assistant"
    return kind if is_sharded or is_assistant or kind in ("draft-simple", "draft-eagle3") else None
