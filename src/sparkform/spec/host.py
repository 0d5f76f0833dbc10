"""One machine's whole declared state."""

from collections.abc import Mapping
from functools import cache
from itertools import count
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from sparkform.spec.app import App, Container
from sparkform.spec.gateway import Gateway
from sparkform.spec.image import ImageName
from sparkform.spec.job import Job
from sparkform.spec.problems import MAX_PROBLEMS, Invalid, suggest
from sparkform.spec.scalars import (
    GIB,
    ControllerPath,
    Fraction,
    HostPath,
    Name,
    Package,
    Port,
    Section,
    Size,
    Text,
    Url,
    check_open_url,
    check_url,
    choice,
    listed,
    matching,
)
from sparkform.spec.secret import Secret
from sparkform.spec.service import Service
from sparkform.spec.sources import LlamaCpp, Model
from sparkform.spec.system import System

LOCAL = "@local"
# Takes the place of a model that has been refused, so that its users can still be judged.
STAND_IN = "invalid/model"

Address = Annotated[
    str,
    matching(
        r"@local|[\w:][\w.:%-]*",
        "an address",
        'write a host name, an IP address or "@local"; the user and port go under `ssh`',
    ),
]
User = Annotated[str, matching(r"\w[\w.@-]*", "a user name", "write it like nvidia")]
VarName = Annotated[
    str,
    matching(
        r"(?!ssh_|sparkform$|vars$)[A-Za-z][\w.-]*",
        "a name for a variable",
        "start with a letter; `ssh_...`, `sparkform` and `vars` are taken in pyinfra's `host.data`",
    ),
]


def _parse_proxy(value: object, info: ValidationInfo) -> str | Secret:
    if isinstance(value, str):
        return check_open_url(value)
    return Secret.model_validate(value, context=info.context)


Proxy = Annotated[str | Secret, PlainValidator(_parse_proxy, json_schema_input_type=str | Secret)]


class Ssh(Section):
    user: User | None = Field(default=None, description="Who logs in. Default: the SSH config's")
    port: Port | None = Field(
        default=None, description="The SSH server's. Default: the SSH config's"
    )
    key: ControllerPath | None = Field(
        default=None, description="A private key's path. Default: the SSH config's"
    )
    config: ControllerPath | None = Field(
        default=None, description="An OpenSSH config file. Default: ~/.ssh/config"
    )
    sudo_password: Secret | None = Field(
        default=None, description="A secret. Default: asked for, if sudo wants one"
    )


class Hub(Section):
    token: Secret | None = Field(
        default=None, description="A secret. Default: `$HF_TOKEN`, or the controller's saved login"
    )
    endpoint: Url | None = Field(
        default=None, description="The Hub's address. Default: `$HF_ENDPOINT`, or huggingface.co"
    )


class Registry(Section):
    user: Text = Field(description="Who logs in")
    password: Secret = Field(description="A secret")


class Memory(Section):
    total: Annotated[Size, Field(gt=0)] | None = Field(
        default=None, description="A size. Default: the host's own; 119.6 GiB in `check`"
    )
    reserve: Size = Field(
        default=8 * GIB, description="A size that no service may claim. Default: 8 GiB"
    )
    max_fraction: Fraction = Field(
        default=0.8,
        description="The largest share that one container may take, and how far llama.cpp's "
        "services [grow](sizing.md)",
    )
    accept_freeze_risk: bool = Field(
        default=False,
        description="`true` allows a share that leaves no room for its [start-up allowance]"
        "(memory.md#engines-in-containers), although loading it can then freeze the host",
    )


class Host(Section):
    address: Address = Field(
        description='A name, an IP address, or `"@local"` for this machine. Default: the host\'s '
        "name"
    )
    groups: Annotated[tuple[Name, ...], BeforeValidator(listed)] = Field(
        default=(), description="Files of `group_data/`; `--limit` takes these names too"
    )
    ssh: Ssh = Field(default=Ssh(), description="How the host is reached")
    llama_cpp: LlamaCpp = Field(
        default=LlamaCpp(), description="[The build](#llamacpp). Default: the tested commit"
    )
    models: dict[Name, Model] = Field(
        default_factory=dict,
        description="Names for [models](#models). A name alone fetches nothing",
    )
    prefetch: Annotated[tuple[Model, ...], BeforeValidator(listed)] = Field(
        default=(), description="Models to fetch although no service uses them"
    )
    images: Annotated[tuple[ImageName, ...], BeforeValidator(listed)] = Field(
        default=(), description="Further [images](containers.md#images) to pull"
    )
    packages: Annotated[tuple[Package, ...], BeforeValidator(listed)] = Field(
        default=(), description="Further apt packages"
    )
    storage: HostPath = Field(
        default="/var/lib",
        description="Models, downloads and caches go in a `sparkform/` folder inside it. Units "
        "wait for its mount",
    )
    download: Annotated[str, choice("host", "controller")] = Field(
        default="host",
        description="`controller` carries source, models and images to a host with [no "
        "internet](offline.md)",
    )
    hub: Hub = Field(default=Hub(), description="Where models come from")
    registries: dict[str, Registry] = Field(
        default_factory=dict, description="Logins, by the registry's name"
    )
    proxy: Proxy | None = Field(
        default=None,
        description="An HTTP proxy for the host's downloads. An address with a password must be a "
        "secret",
    )
    accelerator: Annotated[str, choice("cuda", "cpu", gpu="cuda")] = Field(
        default="cuda", description="Or `cpu`. A `cuda` host with no usable GPU is refused"
    )
    memory: Memory = Field(default=Memory(), description="The [budget](memory.md)")
    services: dict[Name, Service] = Field(
        default_factory=dict, description="[Services](#service-keys) by name"
    )
    apps: dict[Name, App] = Field(
        default_factory=dict, description="[Containers with no model](apps.md), by name"
    )
    jobs: dict[Name, Job] = Field(
        default_factory=dict, description="[Containers that run to their end](jobs.md), by name"
    )
    system: System = Field(default=System(), description="[Host settings](system.md)")
    gateway: Gateway | None = Field(
        default=None,
        description="[One URL](gateway.md) for the models of all hosts that have this key. `{}` "
        "takes [the defaults](#gateway-keys)",
    )
    vars: dict[VarName, Any] = Field(
        default_factory=dict,
        description="[Your own values](library.md#variables), for your roles and checks",
    )

    @model_validator(mode="before")
    @classmethod
    def _resolve_model_names(cls, entry: Any, info: ValidationInfo) -> Any:
        if not isinstance(entry, dict):
            return entry
        known = entry["models"] if isinstance(entry.get("models"), dict) else {}
        misses = count()

        @cache
        def named(name: str) -> Model:
            try:
                return Model.model_validate(known[name], context=info.context)
            except ValidationError:
                # The fault is reported where the model is defined, and not at each use.
                return Model(repo=STAND_IN)

        def resolve(value: object, key: str) -> object:
            if not isinstance(value, str) or "/" in value:
                return value
            if value in known:
                return named(value)
            is_auto = key == "draft" and value.lower() == "auto"
            if is_auto or key == "mmproj" or value.endswith(".gguf"):
                return value
            likely = known if next(misses) <= MAX_PROBLEMS else ()
            fix = suggest(value, likely, "add it under `models`, or write org/repo:QUANT")
            return Invalid(f"no model is named `{value}`", fix)

        def resolved(service: object) -> object:
            if not isinstance(service, dict):
                return service
            keys = service.keys() & {"model", "mmproj", "draft"}
            return service | {key: resolve(service[key], key) for key in keys}

        entry = dict(entry)
        if isinstance(services := entry.get("services"), dict):
            entry["services"] = {name: resolved(service) for name, service in services.items()}
        if isinstance(prefetch := listed(entry.get("prefetch")), list):
            entry["prefetch"] = [resolve(model, "model") for model in prefetch]
        return entry

    @property
    def uses_gpu(self) -> bool:
        return self.accelerator == "cuda"

    @property
    def keeps_allowance(self) -> bool:
        """Without CUDA the kernel sees all memory, so an excess ends a process and not the host."""
        return self.uses_gpu and not self.memory.accept_freeze_risk

    @property
    def enabled_services(self) -> dict[str, Service]:
        return {name: service for name, service in self.services.items() if service.enabled}

    @property
    def enabled_apps(self) -> dict[str, App]:
        return {name: app for name, app in self.apps.items() if app.enabled}

    @property
    def workloads(self) -> dict[tuple[str, str], Service | Container]:
        """Its enabled services and apps, and its jobs, by their section and name."""
        sections: dict[str, Mapping[str, Service | Container]]
        sections = {"services": self.enabled_services, "apps": self.enabled_apps, "jobs": self.jobs}
        return {(key, name): one for key in sections for name, one in sections[key].items()}

    @property
    def fixed_ports(self) -> dict[int, str]:
        """Those of its gateway and apps, each with its holder."""
        ports = {app.port: name for name, app in self.enabled_apps.items() if app.port}
        own = (self.gateway.port, self.gateway.hop_port) if self.gateway else ()
        return ports | dict.fromkeys(own, "the gateway")

    def proxy_url(self) -> str | None:
        """It may hold a password. An unset one must not mean going round the proxy."""
        if not isinstance(self.proxy, Secret):
            return self.proxy
        if (url := self.proxy.reveal()) is None:
            raise Invalid(f"{self.proxy} is not set", "set it to the proxy's address")
        return check_url(url)

    def llama_cpp_for(self, service: Service) -> LlamaCpp:
        return service.llama_cpp.over(self.llama_cpp) if service.llama_cpp else self.llama_cpp
