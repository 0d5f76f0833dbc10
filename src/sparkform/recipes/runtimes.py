"""Which server a recipe runs, and with what words."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from sparkform.recipes import container, llama_cpp, modular_max, sglang, vllm
from sparkform.recipes.conversion import Conversion
from sparkform.recipes.recipe import Recipe
from sparkform.recipes.shell import split_command
from sparkform.recipes.template import Template
from sparkform.spec.problems import Invalid


@dataclass(frozen=True)
class Runtime:
    convert: Callable[[Conversion], None]
    # The ways in which its command starts.
    programs: tuple[str, ...]
    # sparkrun's, for a recipe that names none.
    image: str
    # For a recipe with no command: the defaults whose flag is not their name.
    flags: Mapping[str, str]


_VLLM = Runtime(
    vllm.convert,
    ("vllm serve", "python -m vllm.entrypoints.openai.api_server"),
    "ghcr.io/spark-arena/dgx-vllm-eugr-nightly-tf5:latest",
    {},
)
_RUNTIMES = {
    "vllm": _VLLM,
    "vllm-ray": _VLLM,
    "vllm-distributed": _VLLM,
    "eugr-vllm": _VLLM,
    "llama-cpp": Runtime(
        llama_cpp.convert,
        ("llama-server",),
        "",
        {"max_model_len": "--ctx-size", "temperature": "--temp"},
    ),
    "modular-max": Runtime(
        modular_max.convert,
        ("max serve",),
        "modular/max-nvidia-full:latest",
        {
            "max_model_len": "--max-length",
            "max_num_seqs": "--max-batch-size",
            "quantization": "--quantization-encoding",
        },
    ),
    "sglang": Runtime(
        sglang.convert,
        ("sglang serve", "python -m sglang.launch_server"),
        "scitrera/dgx-spark-sglang:latest",
        {
            "model": "--model-path",
            "gpu_memory_utilization": "--mem-fraction-static",
            "max_model_len": "--context-length",
            "max_num_seqs": "--max-running-requests",
            "chunked_prefill": "--chunked-prefill-size",
            "expert_parallel": "--ep-size",
        },
    ),
}
_OTHER = Runtime(container.convert_other, (), "", {})
# The conversions read these from `defaults` themselves.
_NOT_FLAGS = {"model", "model_revision", "resolved_model_path", "served_model_name"}
_NOT_FLAGS |= {"gpu_memory_utilization", "tensor_parallel", "pipeline_parallel", "data_parallel"}
# vLLM turns these on unless told otherwise.
_NEGATABLE = {"enable_prefix_caching", "enable_chunked_prefill", "async_scheduling"}
_NEGATABLE |= {"enable_flashinfer_autotune", "scheduler_reserve_full_isl"}


@dataclass(frozen=True)
class Invocation:
    runtime: Runtime
    words: list[str]
    # Assignments that stand before the program.
    env: dict[str, str]


def invocation_of(recipe: Recipe, template: Template) -> Invocation:
    """Raises Invalid for a fault in the command."""
    declared = _RUNTIMES.get(recipe.fields.runtime.lower() or "vllm", _OTHER)
    if not recipe.fields.command.strip():
        return Invocation(declared, _generated(declared, template), {})
    words, env = split_command(_exports_joined(template.fill(recipe.fields.command))), {}
    while words and re.fullmatch(r"exec|env|[A-Za-z_]\w*=.*", words[0], re.DOTALL):
        name, equals, value = words.pop(0).partition("=")
        if equals:
            env[name] = value
    if not words:
        raise Invalid("runs no program", "write the server's command")
    start = [re.sub(r"^python[\d.]*$", "python", PurePosixPath(words[0]).name), *words[1:]]
    for runtime in _RUNTIMES.values():
        for program in map(str.split, runtime.programs):
            if start[: len(program)] == program:
                return Invocation(runtime, words[len(program) :], env)
    if declared is not _OTHER and recipe.fields.runtime:
        cause = f"does not start with `{declared.programs[0]}`, so its flags cannot be read"
        raise Invalid(cause, "call the server directly; move preparation into a mod")
    return Invocation(_OTHER, words, env)


def _exports_joined(command: str) -> str:
    """Lines that export variables before the server mean the same as assignments before it."""
    lines = command.splitlines(keepends=True)
    for index, line in enumerate(lines):
        if found := re.fullmatch(r"\s*export +(\w+=[^#\\\n]*)\n", line):
            lines[index] = f"{found[1]} "
        elif line.strip()[:1] in ("", "#"):
            lines[index] = ""
        else:
            break
    return "".join(lines)


def _generated(runtime: Runtime, template: Template) -> list[str]:
    if not runtime.programs:
        raise Invalid("this runtime needs a `command`", "add the server's command")
    words: list[str] = []
    for key in template.values:
        is_a_part = any(f"{{{key}}}" in value for value in template.values.values())
        is_outranked = key == "max_model_len" and "ctx_size" in template.values
        if not is_outranked and (key in runtime.flags or not (key in _NOT_FLAGS or is_a_part)):
            flag, value = runtime.flags.get(key, f"--{key.replace('_', '-')}"), template.value(key)
            if key == "flash_attn" or value.lower() not in ("true", "yes", "false", "no"):
                words += [flag, value]
            elif value.lower() in ("true", "yes"):
                words.append(flag)
            elif key in _NEGATABLE:
                words.append(f"--no-{flag[2:]}")
    return words
