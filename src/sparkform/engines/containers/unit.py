"""What goes into the unit of an engine that runs in a container."""

import json
from hashlib import sha256
from pathlib import PurePosixPath

from sparkform.agent.paths import (
    AGENT,
    ALL_GPUS,
    API_KEY,
    AVAILABLE,
    COMMAND,
    COMPILED,
    DOCKER,
    INSIDE,
    LINK_SETTINGS,
    NO_GPU,
    WITH_GPU,
)
from sparkform.agent.unit_text import Parts
from sparkform.engines.claim import declared_bytes
from sparkform.engines.containers.launch import CACHE, Launch, ServerCommand, filled
from sparkform.engines.containers.start_script import (
    AGENT_INSIDE,
    preparing_steps,
    with_setup,
)
from sparkform.engines.docker_options import mount, unit_options
from sparkform.engines.placement import Placement, Preparation
from sparkform.spec import Service

# vLLM and MAX compile and capture graphs for minutes on a first start.
_COMPILE_SECONDS = 1800
# With its port added, the group id by which the packet filter knows an engine's sockets. No
# account has one in this range: https://systemd.io/UIDS-GIDS/
_FIRST_GID = 1_900_000_000


def slice_of(port: int) -> str:
    """Docker keeps a container outside its unit's cgroup, so this tells whose it is."""
    return f"sparkform-{port}.slice"


def launch_of(placed: Placement) -> Launch:
    paths = {key: f"{INSIDE}/{key}/{files[0].name}" for key, files in placed.foreign.items()}
    for key, found in placed.stored.items():
        # GGUF models are opened by their first file, and the others by their folder.
        is_gguf = all(file.name.endswith(".gguf") for file in found.files)
        paths[key] = f"{INSIDE}/{key}" + (f"/{found.files[0].name}" if is_gguf else "")
    share = placed.service.memory or 0
    if not isinstance(share, float):
        share = max(share * 10**4 // placed.total, 1) / 10**4
    return Launch(
        alias=placed.alias,
        gpu=placed.gpu,
        share=share,
        paths={key: paths[key] for key in placed.service.models},
        second_port=placed.second_port,
        rank=placed.rank,
        memory=declared_bytes(placed.service.memory, placed.total),
        port=placed.port,
        address=placed.group[placed.rank].addresses[0] if placed.group else "",
        head_address=placed.group[0].addresses[0] if placed.group else "",
    )


def preparation_of(placed: Placement, command: ServerCommand) -> Preparation | None:
    service = placed.service
    if not (steps := preparing_steps(service, command)):
        return None
    contents = [f"the mod {name}" for name in service.mod_folders]
    contents += ["gpt-oss's vocabulary"] if command.needs_vocabulary else []
    mounts, name = _mounts(placed), placed.program.rpartition(":")[0]
    # All that a mod can read, but for secrets and the engine's defaults.
    inputs = [placed.program, contents, mounts, sorted(_plain_env(service).items())]
    # Images that an earlier sparkform prepared hold the driver's set-up of that day.
    inputs += ["for any driver"] if placed.gpu else []
    options = ["--pull", "never", "--init", "--log-driver", "none", "--no-healthcheck"]
    options += ["--oom-score-adj", "1000", "--network", "host", *_as_root(), *mounts]
    return Preparation(
        base=placed.program,
        tag=f"{name}-prepared:{sha256(json.dumps(inputs).encode()).hexdigest()[:16]}",
        contents=" and ".join(contents),
        script="; ".join(steps),
        # A mod may compile for the GPU that it finds.
        options=options + (ALL_GPUS if placed.gpu and service.mods else NO_GPU),
        variables=_variables(service, command),
        cache=_cache(placed),
    )


def container_parts(placed: Placement, command: ServerCommand) -> Parts:
    service, cache, prepared = placed.service, _cache(placed), preparation_of(placed, command)
    gid = _FIRST_GID + placed.port if is_fenced(placed, command) else 0
    argv = [DOCKER, "run", *_options(placed, gid), *_mounts(placed)]
    for slot, path in placed.secrets.items():
        argv += mount(path, f"{INSIDE}/secrets/{slot}", "readonly")
    argv += mount(AGENT, AGENT_INSIDE, "readonly") if command.loads_key_guard else []
    for name, value in sorted(_variables(service, command).items()):
        argv += ["--env", f"{name}={value}"]
    argv += ["--env", AVAILABLE] if placed.group and command.ranks_agree else []
    program, *arguments = with_setup(service, command, placed.secrets)
    argv += ["--entrypoint", program, prepared.tag if prepared else placed.program, *arguments]
    argv = [*WITH_GPU, *argv] if placed.gpu else argv
    prepare: list[object] = [*COMMAND, "container", "prepare", placed.unit, "--cache", cache]
    prepare += ["--gpu"] if placed.gpu else []
    gate: list[object] = ["--gpu-for-container"] if placed.gpu else []
    if placed.group:
        addresses = placed.group[placed.rank].addresses
        prepare += [word for address in addresses for word in ("--link", address)]
        gate += ["--address", addresses[0], "--in-group"]
        argv = [*_supervisor(placed), *(["--agree"] if command.ranks_agree else []), "--", *argv]
    clear: list[object] = [*COMMAND, "container", "clear", placed.unit]
    return Parts(
        argv=argv,
        probe=[*placed.probe, *_probe(placed)],
        settings=[("NoNewPrivileges", "yes")],
        gate=gate,
        folders=[*(found.folder for found in placed.stored.values()), cache],
        mounts=[file for files in placed.foreign.values() for file in files],
        needs=["docker.service"],
        before_gate=[clear],
        after_gate=[prepare, _fence(placed, gid)] if gid else [prepare],
        after_stop=[clear, [*COMMAND, "fence", "lift", gid]] if gid else [clear],
        stop_seconds=30,
        measures_free_memory=True,
    )


def is_fenced(placed: Placement, command: ServerCommand) -> bool:
    return bool(placed.group) or command.has_ranks


def _fence(placed: Placement, gid: int) -> list[object]:
    argv: list[object] = [*COMMAND, "fence", "lay", gid]
    argv += [] if placed.rank else ["--api", placed.port]
    peers = (host for rank, host in enumerate(placed.group) if rank != placed.rank)
    return argv + [word for host in peers for one in host.addresses for word in ("--peer", one)]


def _as_root(gid: int = 0) -> list[str]:
    """Mods patch the engine, and only root may read the secrets."""
    groups = ["--group-add", "0"] if gid else []
    return ["--user", f"0:{gid}", *groups, "--security-opt", "no-new-privileges"]


def _options(placed: Placement, gid: int) -> list[str]:
    options = ["--rm", *unit_options(placed.unit, slice_of(placed.port))]
    # Shared memory of its own is freed with the container, however that ends.
    options += ["--network", "host", "--shm-size", "16g", "--ulimit", "core=0"]
    options += _as_root(gid)
    if placed.gpu:
        options += [*ALL_GPUS, "--ulimit", "memlock=-1", "--ulimit", "stack=67108864"]
        options += ["--ulimit", "nofile=65535"]
    if placed.group:
        options += ["--env-file", f"{LINK_SETTINGS}/{placed.unit}.env"]
        options += ["--device", "/dev/infiniband", "--cap-add", "IPC_LOCK"] if placed.gpu else []
    return options


def _cache(placed: Placement) -> PurePosixPath:
    return placed.store / "cache" / f"{placed.name}-{placed.program.rpartition(':')[2]}"


def _plain_env(service: Service) -> dict[str, str]:
    return {name: value for name, value in service.env.items() if isinstance(value, str)}


def _variables(service: Service, command: ServerCommand) -> dict[str, str]:
    defaults = {name: value for name, value in command.env.items() if name not in service.env}
    own = _plain_env(service)
    return defaults | dict(zip(own, filled(own.values(), command.env_values), strict=True))


def _mounts(placed: Placement) -> list[str]:
    folders = {key: found.folder for key, found in placed.stored.items()}
    foreign = {f"{key}/{f.name}": f for key, files in placed.foreign.items() for f in files}
    mounts = mount(_cache(placed) / COMPILED, CACHE)
    for inside, source in (folders | foreign).items():
        mounts += mount(source, f"{INSIDE}/{inside}", "readonly")
    return mounts


def _supervisor(placed: Placement) -> list[str]:
    argv = [*COMMAND, "ranks", placed.unit, "--claim", str(placed.claim)]
    own = placed.group[placed.rank]
    if placed.rank:
        return [*argv, "--listen", own.endpoint, "--head", own.head_address]
    # Every group takes its hosts' turns in one order, so that no two wait for each other.
    for host in sorted(placed.group, key=lambda host: host.name):
        argv += ["--turn", "here" if host is own else host.endpoint]
    return argv


def _probe(placed: Placement) -> list[object]:
    if placed.rank:
        return ["--task", "rank", "--timeout", 120]
    weights = sum(found.size for found in placed.stored.values())
    seconds = _COMPILE_SECONDS + (1200 if placed.foreign else weights // 10**8)
    probe: list[object] = ["--task", placed.service.probed_by, "--timeout", seconds]
    probe += [f"--model={placed.alias}", "--slice", slice_of(placed.port)]
    return probe + (["--key-file", placed.secrets[API_KEY]] if API_KEY in placed.secrets else [])
