"""Where models and llama.cpp come from."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import (
    ControllerPath,
    HostPath,
    LocalPath,
    Names,
    Section,
    Text,
    matching,
    parse_local_path,
)

UPSTREAM_REPO = "https://github.com/ggml-org/llama.cpp"
DEFAULT_COMMIT = "0c1e57098bba43ac29e6e3b677cdceebdd22334f"
SOURCE_KEYS = frozenset({"ref", "repo", "archive", "prebuilt"})

Repository = Annotated[
    str, matching(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", "a repository", "write it like org/repo")
]
Revision = Annotated[
    str, matching(r"\w[\w./+-]*", "a branch, tag or commit", "write it like main or b9824")
]
Quant = Annotated[str, matching(r"\w[\w.-]*", "a quant", "write it like Q4_K_M")]
CmakeOption = Annotated[
    str,
    BeforeValidator(lambda name: str(name).removeprefix("-D")),
    matching(r"[A-Za-z_][\w-]*", "a CMake option", "write it like `GGML_NATIVE: OFF`"),
]


def _parse_location(value: object, info: ValidationInfo) -> str | LocalPath:
    if not isinstance(value, str) or not re.match(r"(https?|git|ssh)://|\w[\w.-]*@\w", value):
        path = value.removeprefix("file://") if isinstance(value, str) else value
        return parse_local_path(path, info)
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", value):
        cause = "a password in an address would reach the lock file and the process list"
        raise Invalid(cause, "fetch it yourself and name the local copy")
    if not re.fullmatch(r"[!-~]+", value):
        raise Invalid("not a usable address", "percent-encode spaces and non-ASCII letters")
    return value


# A URL, or a path on the controller.
Location = Annotated[str | LocalPath, PlainValidator(_parse_location, json_schema_input_type=str)]


class Model(Section):
    repo: Repository | None = Field(
        default=None, description="A repository on the Hub, as org/repo"
    )
    revision: Revision = Field(default="main", description="Its branch, tag or commit")
    quant: Quant | None = Field(
        default=None,
        description="Exactly that quant, with all its shards. With neither this nor `files`, a "
        "repository with several is an error that lists them",
    )
    files: Names = Field(
        default=(), description="By name or glob, in place of `quant`. One shard brings the others"
    )
    file: ControllerPath | None = Field(
        default=None, description="A file on the controller, copied to the host"
    )
    path: HostPath | None = Field(
        default=None,
        description="A file on the host. Others must be able to read it, though not its folders. "
        "It cannot be measured, so it needs `memory` and cannot have `workers`",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if isinstance(value, Invalid):
            raise value
        if not isinstance(value, str):
            return value
        if value.startswith(("/", "~", ".")) or value.lower().endswith(".gguf"):
            fix = "write {file: PATH} for the controller's, {path: PATH} for the host's, "
            raise Invalid(f"`{value}` looks like a file", fix + "or {repo: REPO, files: [NAME]}")
        name = re.sub(r"^(https://)?(huggingface|hf)\.co/", "", value).rstrip("/")
        repo, colon, quant = name.partition(":")
        return {"repo": repo, "quant": quant if colon else None}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.repo, self.file, self.path].count(None) != 2:
            raise Invalid("a model has one source", "give one of `repo`, `file` and `path`")
        if self.quant and self.files:
            raise Invalid("`quant` and `files` both choose files", "keep one")
        if not self.repo and (self.quant or self.files or self.revision != "main"):
            raise Invalid("`revision`, `quant` and `files` belong with `repo`", "remove them")
        return self

    def __str__(self) -> str:
        if self is AUTO:
            return "auto"
        if self.file:
            return f"file:{self.file.written}"
        if self.path:
            return f"path:{self.path}"
        revision = "" if self.revision == "main" else f"@{self.revision}"
        selection = self.quant.upper() if self.quant else ",".join(self.files)
        return f"{self.repo}{revision}{':' if selection else ''}{selection}"


# `draft: auto`. Once the model is pinned, `Node.spec` has the drafter in its place.
AUTO = Model.model_construct()


class LlamaCpp(Section):
    ref: Revision | None = Field(
        default=None, description="A branch, tag or commit of `repo`. Default: the tested commit"
    )
    repo: Location | None = Field(
        default=None, description="A URL or a controller path. Default: ggml-org/llama.cpp"
    )
    archive: Location | None = Field(
        default=None, description="A source archive: an HTTP address or a controller path"
    )
    prebuilt: ControllerPath | None = Field(
        default=None,
        description="A folder on the controller that holds llama-server, or a bin/ with it",
    )
    cmake: dict[CmakeOption, Text] = Field(
        default_factory=dict,
        description="Options that win over sparkform's. `accelerator` decides `GGML_CUDA`",
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.ref or self.repo, self.archive, self.prebuilt].count(None) < 2:
            raise Invalid("llama.cpp has one source", "give one of `ref`, `archive` and `prebuilt`")
        if self.repo and not self.ref:
            raise Invalid("`repo` needs a `ref`", "add `ref:` with a branch, tag or commit")
        if self.prebuilt and self.cmake:
            raise Invalid("`prebuilt` is not compiled, so `cmake` has no effect", "remove one")
        if isinstance(self.archive, str) and not self.archive.startswith("http"):
            raise Invalid("an archive is a path or an HTTP address", "change it", at=("archive",))
        return self

    def __str__(self) -> str:
        def shown(location: str | LocalPath) -> str:
            return location if isinstance(location, str) else location.written

        if self.prebuilt:
            return f"prebuilt:{self.prebuilt.written}"
        if self.archive:
            return f"archive:{shown(self.archive)}"
        return f"{shown(self.repo or UPSTREAM_REPO)}@{self.ref}" if self.ref else "default"

    def over(self, base: "LlamaCpp") -> "LlamaCpp":
        """A service's choice laid over its host's: a source replaces, and options merge."""
        source = self if self.ref or self.archive or self.prebuilt else base
        return source.model_copy(update={"cmake": base.cmake | self.cmake})
