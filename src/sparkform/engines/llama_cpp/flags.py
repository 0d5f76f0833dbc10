"""What each flag in `args`, and its twin in `env`, means to sparkform."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sparkform.engines.llama_cpp.refused_flags import KEY_OF, OBJECTION_TO, PRESET, UNCOUNTED
from sparkform.engines.llama_cpp.settings import CACHE_TYPES, Settings
from sparkform.spec import Service
from sparkform.spec.problems import Invalid, KeyPath
from sparkform.spec.scalars import MIB

GPU_LAYERS = "-ngl", "--gpu-layers", "--n-gpu-layers", "N_GPU_LAYERS"


def _number(least: int, unit: int = 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise ValueError(f"a whole number of at least {least}, since the budget needs a limit")
        return int(text) * unit

    return parse


def _switch(text: str) -> bool:
    if text not in ("on", "true", "1", "enabled", "off", "false", "0", "disabled"):
        raise ValueError("`on` or `off`, since the budget must know which")
    return text in ("on", "true", "1", "enabled")


def _lazy_mode(text: str) -> bool:
    if text not in ("on", "auto", "off"):
        raise ValueError("`on`, `auto` or `off`")
    return text == "on"


def _cache_type(text: str) -> str:
    if text not in CACHE_TYPES:
        raise ValueError(f"one of {', '.join(CACHE_TYPES)}")
    return text


# The setting that these flags and variables give: by parsing their value, or just by being there.
_COUNTED: dict[str, tuple[str, Callable[[str], Any] | bool]] = {
    "-b --batch-size BATCH": ("batch", _number(1)),
    "-cram --cache-ram CACHE_RAM": ("prompt_cache", _number(0, MIB)),
    "-ctxcp --ctx-checkpoints --swa-checkpoints CTX_CHECKPOINTS": ("checkpoints", _number(0)),
    "-fa --flash-attn FLASH_ATTN": ("flash_attention", _switch),
    "--swa-full": ("swa_full", True),
    "SWA_FULL": ("swa_full", _switch),
    "-kvu --kv-unified": ("unified", True),
    "-no-kvu --no-kv-unified NO_KV_UNIFIED": ("unified", False),
    "KV_UNIFIED": ("unified", _switch),
    "-ctkd --cache-type-k-draft --spec-draft-type-k SPEC_DRAFT_CACHE_TYPE_K": (
        "draft_cache_type_k",
        _cache_type,
    ),
    "-ctvd --cache-type-v-draft --spec-draft-type-v SPEC_DRAFT_CACHE_TYPE_V": (
        "draft_cache_type_v",
        _cache_type,
    ),
    "--spec-type SPEC_TYPE": ("speculation", lambda text: tuple(text.split(","))),
    "--spec-draft-n-max --draft-max --draft --draft-n SPEC_DRAFT_N_MAX DRAFT_MAX": (
        "draft_max",
        _number(0),
    ),
    "--spec-default": ("default_speculation", True),
    "--spec-ngram-mod-n-max --spec-ngram-simple-size-m --spec-ngram-map-k-size-m "
    "--spec-ngram-map-k4v-size-m": ("ngram_max", _number(0)),
    "-lm --load-mode LOAD_MODE": ("direct_io", lambda text: text == "dio"),
    "-lzm --lazy-mode LAZY_MODE": ("lazy", _lazy_mode),
}
_SETTING_OF = {name: meaning for names, meaning in _COUNTED.items() for name in names.split()}


@dataclass(frozen=True)
class Option:
    """A flag or variable of the user's, and the word after it."""

    name: str
    value: str
    at: KeyPath


def options_of(service: Service) -> Iterator[Option]:
    """In the order in which llama-server applies them. It reads no variable named PORT, say."""
    for name, value in service.env.items():
        if name.startswith(("LLAMA_", "GGML_", "CUDA_", "MTMD_", "XDG_")):
            text = value if isinstance(value, str) else ""
            yield Option(name.removeprefix("LLAMA_ARG_"), text, ("env", name))
    for index, word in enumerate(service.args):
        if re.match(r"--?[A-Za-z]", word):
            following = "".join(service.args[index + 1 : index + 2])
            yield Option(word.replace("_", "-"), following, ("args", index))


def objections(service: Service) -> Iterator[Invalid]:
    for option in options_of(service):
        name, at = option.name, option.at
        flag = re.split(r"[= ]", name)[0]
        shown = f"`{flag if at[0] == 'args' else at[1]}`"
        if key := KEY_OF.get(flag) or (PRESET.fullmatch(flag) and "model"):
            yield Invalid(f"{shown} has a key of its own", f"remove it, and set `{key}`", at=at)
        elif flag != name:
            yield Invalid(f"{shown} and its value are one word", f"write [{flag}, VALUE]", at=at)
        elif name in OBJECTION_TO:
            cause, fix = OBJECTION_TO[name]
            yield Invalid(f"{shown} {cause}", fix, at=at)
        elif name in GPU_LAYERS and service.workers:
            yield Invalid(f"{shown} would upset the split", "remove it, and set `split`", at=at)
        elif _is_uncounted(option, service) and service.memory is None:
            fix = "remove it, or set `memory` to the most that the service takes with it"
            yield Invalid(f"{shown} changes memory in a way that cannot be computed", fix, at=at)
        elif name in _SETTING_OF:
            yield from _value_objections(option, shown, service)


def has_uncounted(service: Service) -> bool:
    return any(_is_uncounted(option, service) for option in options_of(service))


def may_stretch_context(service: Service) -> bool:
    """Whether llama.cpp may let a request pass the context that the model was trained for."""
    names = (option.name.lower() for option in options_of(service))
    return any(word in name for name in names for word in ("rope", "yarn", "override-kv"))


def counted(service: Service) -> dict[str, Any]:
    """The settings that `args` and `env` override."""
    settings: dict[str, Any] = {}
    for option in options_of(service):
        if option.name in _SETTING_OF:
            field, value = _setting(option)
            if field == "speculation":
                value = settings.get(field, ()) + value
            elif field == "ngram_max":
                value = max(value, settings.get(field, Settings.ngram_max))
            # llama.cpp looks at a variable's NO_ twin first.
            if option.name != "KV_UNIFIED" or "LLAMA_ARG_NO_KV_UNIFIED" not in service.env:
                settings[field] = value
    return settings


def _value_objections(option: Option, shown: str, service: Service) -> Iterator[Invalid]:
    try:
        setting = _setting(option)
    except ValueError as wanted:
        yield Invalid(f"{shown} has no usable value", f"give it {wanted}", at=option.at)
        return
    if setting[0] == "prompt_cache" and service.cache is not None:
        yield Invalid(f"{shown} sets what `cache` does", "remove it", at=option.at)
    if setting == ("flash_attention", False) and "q" in service.kv_cache_type:
        cause = f"`kv_cache_type: {service.kv_cache_type}` needs flash attention"
        yield Invalid(cause, f"remove {shown}, or `kv_cache_type`", at=option.at)


def _setting(option: Option) -> tuple[str, Any]:
    field, meaning = _SETTING_OF[option.name]
    return field, meaning if isinstance(meaning, bool) else meaning(option.value)


def _is_uncounted(option: Option, service: Service) -> bool:
    if option.name in GPU_LAYERS:
        # Pasted commands say 99 or 999 to mean every layer, which is the default here.
        return option.value != "all" and not (option.value.isdigit() and int(option.value) >= 99)
    if option.name in ("-lm", "--load-mode", "LOAD_MODE"):
        return "mlock" in option.value
    if option.name in ("-mmdev", "--mmproj-device", "MTMD_BACKEND_DEVICE"):
        return option.value != "CUDA0"
    if option.name == "GGML_CUDA_CUBLAS_COMPUTE_TYPE":
        # Weights are converted to it for each product.
        return option.value.lower() in ("f32", "fp32")
    if option.name in ("--pooling", "POOLING"):
        return service.task == "chat"
    if option.name in ("--context-shift", "CONTEXT_SHIFT", "--cache-reuse", "CACHE_REUSE"):
        return "q" in service.kv_cache_type
    return option.name in UNCOUNTED
