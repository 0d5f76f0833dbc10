"""One served model."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from sparkform.spec.image import ImageName
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import (
    NONE,
    ControllerPath,
    Count,
    Duration,
    Health,
    Name,
    Names,
    Section,
    Share,
    Size,
    Text,
    Variable,
    Words,
    check_text,
    choice,
)
from sparkform.spec.secret import Secret
from sparkform.spec.sizes import Sizes
from sparkform.spec.sources import AUTO, LlamaCpp, Model

# Each is a module of sparkform.engines. The first is the default.
ENGINE_NAMES = "llama.cpp", "vllm", "sglang", "max", "container"
FIRST_PORT = 30000
CACHE_TYPES = ("f16", "bf16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")


def _parse_key(value: object, info: ValidationInfo) -> Secret | Literal["none"]:
    if isinstance(value, str) and value.lower() == "none":
        return "none"
    return Secret.model_validate(value, context=info.context)


def _parse_variable(value: object, info: ValidationInfo) -> Secret | str:
    if isinstance(value, dict | Secret):
        return Secret.model_validate(value, context=info.context)
    if not isinstance(value, str):
        raise Invalid("expected text or a secret", "quote the value")
    return check_text(value)


class Alias(str):
    """The first of a service's names, which is the one that its engine and its replicas know."""

    further: tuple[str, ...] = ()


def _parse_alias(value: object) -> Alias:
    names: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    names += getattr(value, "further", ())
    if not names or not all(name and isinstance(name, str) for name in names):
        raise Invalid("expected a name, or a list of names", "write it like [coder, gpt-4o]")
    first, *further = dict.fromkeys(map(check_text, names))
    (alias := Alias(first)).further = tuple(further)
    return alias


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, dict) else value


Engine = Annotated[str, choice(*ENGINE_NAMES, llamaserver="llama.cpp")]
_TASK_SYNONYMS = {"embedding": "embed", "embeddings": "embed", "reranking": "rerank"}
Task = Annotated[str, choice("chat", "embed", "rerank", **_TASK_SYNONYMS)]
Listen = Annotated[str, choice("localhost", "lan", **{"127.0.0.1": "localhost", "0.0.0.0": "lan"})]
Aliases = Annotated[str, PlainValidator(_parse_alias, json_schema_input_type=str | list[str])]
Setting = Annotated[
    Secret | str, PlainValidator(_parse_variable, json_schema_input_type=Secret | str)
]
Key = Annotated[
    Secret | Literal["none"], PlainValidator(_parse_key, json_schema_input_type=Secret | NONE)
]


class Expectation(Section):
    ask: Annotated[Text, Field(min_length=1)] = Field(description="A question")
    contains: Annotated[Text, Field(min_length=1)] = Field(
        description="Text that the answer must contain, in upper or lower case"
    )


class Service(Section):
    engine: Engine = Field(
        default=ENGINE_NAMES[0],
        description="Or `vllm`, `sglang`, `max`, `container`, which run in "
        "[containers](containers.md) and need `image` and `memory`",
    )
    model: Model = Field(description="A [model](#models)")
    task: Task = Field(
        default="chat", description="Or `embed`, `rerank`. Sets the flags and the readiness request"
    )
    # Engines run unprivileged.
    port: int = Field(
        default=FIRST_PORT,
        ge=1024,
        le=65535,
        description="1024 or above. Default: 30000, or else [a free one](#ports)",
    )
    listen: Listen = Field(default="localhost", description="`lan` (0.0.0.0) needs `api_key`")
    api_key: Key | None = Field(
        default=None,
        description="A secret, or `none` to open a LAN service to anyone. Default: no key",
    )
    alias: Aliases | None = Field(
        default=None,
        description="What clients send as `model`: a name, or [a list](gateway.md#names). Default: "
        "the service's name",
    )
    health: Health | None = Field(
        default=None,
        description="For a container that takes no plain chat, such as one for speech: a path that "
        "must answer. It then gets no questions",
    )
    context: Count | None = Field(
        default=None,
        description="The longest request, in tokens. Every request in hand can reach it. For "
        "llama.cpp the default is at most what the model was trained for, 8192 for a model that "
        "cannot be measured, and 2048 to embed or rerank. Default: 32k to 128k, by "
        "[spare memory](sizing.md)",
    )
    slots: Count = Field(
        default=4,
        description="The most requests at once; further ones wait. llama.cpp takes up to 256, and "
        "runs fewer where memory allows fewer. For `engine: container` the gateway holds to it. "
        "Default: 4; 64 for `engine: container`; for llama.cpp's chat, up to 8 by "
        "[spare memory](sizing.md)",
    )
    cache: Size | None = Field(
        default=None,
        description="llama.cpp's memory for conversations between their turns. Default: by "
        "[spare memory](sizing.md)",
    )
    memory: Share | None = Field(
        default=None,
        description="A size or a fraction: the least that the budget sets aside, on each of its "
        "hosts. It limits nothing. Default: computed",
    )
    workers: Names = Field(
        default=(),
        description="Up to 15 further hosts that hold layers over RPC, or run ranks of vLLM, "
        "SGLang or [any other server](containers.md#across-sparks). Each needs a link to this one",
    )
    split: dict[str, Annotated[float, Field(gt=0, le=1e15)]] = Field(
        default_factory=dict,
        description="`{HOST: WEIGHT}` for this host and every worker. Default: by the budgets",
    )
    parallel: Annotated[str, choice("tensor", "pipeline")] | None = Field(
        default=None,
        description="Or `pipeline`: how vLLM or SGLang divides a model among `workers`. Default: "
        "`tensor`",
    )
    enabled: bool = Field(
        default=True,
        description="`false` stops it and frees its memory and port, but keeps its files",
    )
    start: Annotated[str, choice("boot", "on-demand")] = Field(
        default="boot",
        description="Or `on-demand`: [its first request](gateway.md#models-on-demand) loads it",
    )
    idle: Duration = Field(
        default=1800,
        description="How long an on-demand service stays loaded with no request, or `never`. "
        "Default: 30m",
    )
    expect: Annotated[tuple[Expectation, ...], BeforeValidator(_one_or_many)] = Field(
        default=(),
        description="[Your own questions](serving.md#your-own-questions) to a chat service, as a "
        "list of `{ask: TEXT, contains: TEXT}`. They gate a switch, and `verify` asks them",
    )
    args: Words = Field(
        default=(),
        description="[Further words](#args-and-env) for the engine, as a list or one string",
    )
    env: dict[Variable, Setting] = Field(
        default_factory=dict,
        description="Variables, as text or secrets. RPC workers get the plain `GGML_*` ones",
    )
    files: dict[Name, ControllerPath] = Field(
        default_factory=dict,
        description="`{NAME: PATH}`, copied from the controller to the service's working directory",
    )
    llama_cpp: LlamaCpp | None = Field(
        default=None,
        description="A source here replaces the host's; `cmake` merges. Default: the host's",
    )
    kv_cache_type: Annotated[str, choice(*CACHE_TYPES, fp16="f16")] = Field(
        default="f16",
        description="Or `bf16`, `f32`, `q8_0`, `q5_1`, `q5_0`, `q4_1`, `q4_0`, `iq4_nl`",
    )
    ubatch: Count | None = Field(
        default=None,
        description="The micro-batch. The default is at most `context`, and equals it to embed or "
        "rerank. It is 1024 for a model with large "
        "[sliding windows](project/gpu.md#defaults-for-speed). "
        "Default: 2048; 512 on a CPU",
    )
    mmproj: Model | None = Field(
        default=None,
        description="A projector: `true`, a quant or a file name from the model's repository, or "
        "any model",
    )
    draft: Model | None = Field(
        default=None,
        description="`auto`, or a model or drafter, for [speculative decoding](tuning.md). "
        "A container's `args` may name it `{draft}`",
    )
    image: ImageName | None = Field(
        default=None,
        description="A container's [image](containers.md#images). A name with no `/` is one built "
        "on the host",
    )
    command: Words = Field(
        default=(),
        description="For `engine: container`: the program and its flags, with `{model}`, `{host}` "
        "and `{port}`, and with `workers` also `{rank}`, `{ranks}`, `{head}` and `{group_port}`",
    )
    mods: tuple[ControllerPath, ...] = Field(
        default=(),
        description="Folders on the controller, whose `run.sh` "
        "[change the image](containers.md#mods) at deploy time",
    )

    _sizes: Sizes | None = PrivateAttr(default=None)

    @field_validator("mmproj", mode="before")
    @classmethod
    def _beside_the_model(cls, value: object, info: ValidationInfo) -> object:
        """`true`, a quant or a file name picks a projector from the model's own repository."""
        if not isinstance(value, str | bool) or "/" in (word := str(value)):
            return value
        if word.lower() in ("false", "no", "off", "none") or "model" not in info.data:
            return None
        model = info.data["model"]
        if not model.repo:
            cause = "the model has no repository to take a projector from"
            raise Invalid(cause, "write {file: PATH}, {path: PATH} or org/repo")
        source = {"repo": model.repo, "revision": model.revision}
        if re.fullmatch("true|yes|on|auto", word, re.IGNORECASE):
            return source
        return source | {"files" if word.endswith(".gguf") else "quant": word}

    @field_validator("draft", mode="wrap")
    @classmethod
    def _or_auto(cls, value: object, parse: ValidatorFunctionWrapHandler) -> object:
        return AUTO if isinstance(value, str) and value.lower() == "auto" else parse(value)

    @field_validator("expect")
    @classmethod
    def _only_for_chat(cls, value: object, info: ValidationInfo) -> object:
        if value and info.data.get("task", "chat") != "chat":
            raise Invalid("only a chat service answers questions", "remove `expect`")
        if value and info.data.get("health"):
            raise Invalid("a service with `health` gets no questions", "remove one of the two")
        return value

    @property
    def further_names(self) -> tuple[str, ...]:
        return self.alias.further if isinstance(self.alias, Alias) else ()

    @property
    def probed_by(self) -> str:
        """The task that it is asked to do, or the path that must answer in its place."""
        return self.health or self.task

    @property
    def is_on_demand(self) -> bool:
        return self.start == "on-demand"

    @property
    def has_auto_draft(self) -> bool:
        return self.draft is AUTO

    @property
    def has_own_port(self) -> bool:
        """Otherwise one is chosen for it."""
        return "port" in self.model_fields_set

    @property
    def has_own_slots(self) -> bool:
        return "slots" in self.model_fields_set

    @property
    def sizes(self) -> Sizes | None:
        """What it was given of spare memory. Without them, it has the least that it needs."""
        return self._sizes

    def with_sizes(self, sizes: Sizes | None) -> "Service":
        copy = self.model_copy()
        copy._sizes = sizes
        return copy

    @property
    def key(self) -> Secret | None:
        return self.api_key if isinstance(self.api_key, Secret) else None

    @property
    def bind_address(self) -> str:
        return "0.0.0.0" if self.listen == "lan" else "127.0.0.1"

    @property
    def local_files(self) -> dict[str, Path]:
        return {name: file.path for name, file in sorted(self.files.items())}

    @property
    def mod_folders(self) -> dict[str, Path]:
        """By name, in the order in which they run."""
        return {mod.path.resolve().name: mod.path for mod in self.mods}

    @property
    def models(self) -> dict[str, Model]:
        """Every model that it loads, by the key that names it."""
        named = {"model": self.model, "mmproj": self.mmproj, "draft": self.draft}
        return {key: model for key, model in named.items() if model and model is not AUTO}
