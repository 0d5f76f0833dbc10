"""The unit of each app."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from sparkform.agent.docker import container_name
from sparkform.agent.paths import COMMAND, DOCKER, GATEWAY_UNIT, VOLUMES
from sparkform.agent.system import format_size
from sparkform.agent.unit_text import Parts, Settings, command
from sparkform.engines.docker_options import mount
from sparkform.fleet.node import Node
from sparkform.fleet.workload import service_unit
from sparkform.resources.content.images.desired import image_of
from sparkform.resources.content.models.desired import files_of, store_of
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.host.loading import NO_ENGINE
from sparkform.resources.units.records import Version
from sparkform.resources.units.secret_files import secret_path, secret_variables
from sparkform.resources.workloads.contained import Contained
from sparkform.resources.workloads.kind import new_version
from sparkform.resources.workloads.mounts import mounted_folders, user_options
from sparkform.spec import App

# A first start may download or migrate for minutes.
_START_SECONDS, _STOP_SECONDS = 600, 30


@dataclass(frozen=True)
class HostedApp(Contained):
    kind = "app"

    @property
    def spec(self) -> App:
        return self.node.spec.apps[self.name]

    @property
    def inner_port(self) -> int:
        return 0 if self.spec.ports.inner == self.port else self.spec.ports.inner

    @property
    def after(self) -> list[str]:
        return sorted(set(map(service_unit, self.spec.after)))


def apps_of(node: Node) -> list[HostedApp]:
    return [HostedApp(node, name) for name in node.spec.enabled_apps]


def version_of(
    app: HostedApp,
    profile: Profile,
    fingerprints: Mapping[str, str] = {},
    secrets: Mapping[str, str] = {},
) -> Version:
    """The last two are the host's own, where it was read."""
    spec, unit, store = app.spec, app.unit, store_of(app.node, profile)
    secrets = secrets or {slot: secret_path(unit, slot) for slot in app.secrets}
    image = image_of(app).tag(fingerprints.get(spec.image, ""))
    folders = [files_of(app).folder(store)] if spec.local_files else []
    data = {path: str(store / VOLUMES / app.name / name) for name, path in spec.volumes.items()}
    options = _options(app) + [word for inside in data for word in mount(data[inside], inside)]
    user = user_options(spec.user, profile)
    options += app.mount_options(folders, profile) + user
    argv = [*COMMAND, "app", "run", image, DOCKER, "run", *options, *app.program(image)]
    parts = _parts(app, image, argv, user)
    stored, mounts = [store / VOLUMES] if data else [], mounted_folders(app, profile)
    parts.folders, parts.mounts = folders, stored + mounts
    parts.settings += [("EnvironmentFile", secrets[slot]) for slot in secret_variables(spec.env)]
    return replace(
        new_version(app, spec.memory, NO_ENGINE + app.name, parts),
        uses=[image, *map(str, (*folders, *stored))],
        secrets=dict(secrets),
        reads=[str(folder / name) for folder in folders for name in spec.local_files],
        settings=_settings(app, image, folders),
        is_isolated=True,
        data=data,
        after=app.after,
        mounts=list(map(str, mounts)),
    )


def _options(app: HostedApp) -> list[str]:
    spec = app.spec
    address = "0.0.0.0" if spec.listen == "lan" else "127.0.0.1"
    published = ["--publish", f"{address}:{app.port}:{spec.ports.inner}"] if app.port else []
    # CUDA's memory is in no process's size, so an engine would seem the smaller one to end.
    return app.options(1000 if spec.gpu else 500, ["--network-alias", app.name], published)


def _parts(app: HostedApp, image: str, argv: list[str], user: list[str]) -> Parts:
    spec, unit = app.spec, app.unit
    probe: list[object] = [*COMMAND, "ready", unit, "--slice", app.cgroup]
    probe += ["--timeout", _START_SECONDS, *(["--port", app.port] if app.port else [])]
    probe += ["--inner-port", app.inner_port] if app.inner_port else []
    probe += ["--health", spec.health] if spec.health else []
    # Docker sends the signal that the image asks for.
    stop = command([DOCKER, "stop", "-t", _STOP_SECONDS, container_name(unit)])
    settings: Settings = [("ExecStop", f"-{stop}"), ("NoNewPrivileges", "yes")]
    prepare: list[object] = [*COMMAND, "app", "prepare", unit, image, *user]
    gate: list[object] = [word for other in app.after for word in ("--after", other)]
    return Parts(
        argv=argv,
        probe=probe,
        settings=settings,
        gate=gate + (["--gpu-for-container"] if spec.gpu else []),
        needs=["docker.service", *([GATEWAY_UNIT] if spec.uses_gateway else [])],
        before_gate=[[*COMMAND, "container", "clear", unit]],
        after_gate=[prepare + (["--gpu"] if spec.gpu else [])],
        after_stop=[[*COMMAND, "app", "finish", unit]],
        stop_seconds=_STOP_SECONDS + 15,
    )


def _settings(app: HostedApp, image: str, folders: list[PurePosixPath]) -> dict[str, str]:
    spec = app.spec
    settings = {"image": spec.image, "image hash": image.rpartition(":")[2][:7]}
    settings |= {"memory": format_size(spec.memory), "storage": app.node.spec.storage}
    given = {
        "port": spec.ports.inner and spec.ports.written,
        "health": spec.health,
        "listen": spec.listen,
        "gpu": spec.gpu and "true",
        "after": ", ".join(sorted(set(spec.after))),
    }
    settings |= {key: str(value) for key, value in given.items() if value}
    settings |= {"command": app.filled(shlex.join(spec.command))} if spec.command else {}
    plain = ((name, value) for name, value in spec.env.items() if isinstance(value, str))
    settings |= {f"env.{name}": shlex.quote(app.filled(value)) for name, value in plain}
    settings |= {"user": spec.user} if spec.user else {}
    settings |= {f"mounts.{source}": str(target) for source, target in spec.mounts.items()}
    settings |= {f"volumes.{name}": path for name, path in spec.volumes.items()}
    return settings | ({"files hash": folders[0].name.rpartition("-")[2][:7]} if folders else {})
