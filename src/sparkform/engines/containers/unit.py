"""What goes into the unit of an engine that runs in a container."""

from pathlib import PurePosixPath

from sparkform.agent.paths import API_KEY, COMMAND, COMPILED, CONTAINER_LABEL, DOCKER, LINK_SETTINGS
from sparkform.agent.unit_text import Parts
from sparkform.engines.containers.launch import CACHE, Command, Launch
from sparkform.engines.containers.start_script import INSIDE, with_setup
from sparkform.engines.placement import Placement

# vLLM and MAX compile and capture graphs for minutes on a first start.
_COMPILE_SECONDS = 1800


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
        address=placed.group[placed.rank].addresses[0] if placed.group else "",
        head_address=placed.group[0].addresses[0] if placed.group else "",
    )


def container_parts(placed: Placement, command: Command) -> Parts:
    service, image = placed.service, placed.program
    cache = placed.store / "cache" / f"{placed.name}-{image.rpartition(':')[2]}"
    folders = {key: found.folder for key, found in placed.stored.items()}
    foreign = {f"{key}/{f.name}": f for key, files in placed.foreign.items() for f in files}
    secrets = {f"secrets/{slot}": PurePosixPath(path) for slot, path in placed.secrets.items()}
    variables = {name: value for name, value in command.env.items() if name not in service.env}
    variables |= {name: value for name, value in service.env.items() if isinstance(value, str)}
    argv = [DOCKER, "run", *_options(placed), "--mount", _mount(cache / COMPILED, CACHE)]
    for inside, source in (folders | foreign | secrets).items():
        argv += ["--mount", _mount(source, f"{INSIDE}/{inside}", "readonly")]
    for name, value in sorted(variables.items()):
        argv += ["--env", f"{name}={value}"]
    program, *arguments = with_setup(service, command, placed.secrets)
    argv += ["--entrypoint", program, image, *arguments]
    prepare: list[object] = [*COMMAND, "container", "prepare", placed.unit, "--cache", cache]
    prepare += ["--gpu"] if placed.gpu else []
    gate: list[object] = ["--gpu-for-container"] if placed.gpu else []
    if placed.group:
        addresses = placed.group[placed.rank].addresses
        prepare += [word for address in addresses for word in ("--link", address)]
        gate += ["--address", addresses[0], "--in-group"]
        argv = [*_supervisor(placed), "--", *argv]
    clear: list[object] = [*COMMAND, "container", "clear", placed.unit]
    return Parts(
        argv=argv,
        probe=[*placed.probe, *_probe(placed)],
        settings=[("NoNewPrivileges", "yes")],
        gate=gate,
        folders=[*folders.values(), cache],
        mounts=list(foreign.values()),
        needs=["docker.service"],
        before_gate=[clear],
        after_gate=[prepare],
        after_stop=[clear],
        stop_seconds=30,
        measures_free_memory=True,
    )


def _options(placed: Placement) -> list[str]:
    options = ["--rm", "--pull", "never", "--name", placed.unit.removesuffix(".service")]
    options += ["--label", f"{CONTAINER_LABEL}={placed.unit}"]
    options += ["--cgroup-parent", slice_of(placed.port)]
    # The client relays the output to the journal, and systemd's probe replaces a health check.
    options += ["--init", "--log-driver", "none", "--no-healthcheck", "--oom-score-adj", "1000"]
    # Shared memory of its own is freed with the container, however that ends.
    options += ["--network", "host", "--shm-size", "16g", "--ulimit", "core=0"]
    # Mods patch the engine, and only root may read the secrets.
    options += ["--user", "0:0", "--security-opt", "no-new-privileges"]
    if placed.gpu:
        options += ["--gpus", "all", "--ulimit", "memlock=-1", "--ulimit", "stack=67108864"]
        options += ["--ulimit", "nofile=65535"]
    if placed.group:
        options += ["--env-file", f"{LINK_SETTINGS}/{placed.unit}.env"]
        options += ["--device", "/dev/infiniband", "--cap-add", "IPC_LOCK"] if placed.gpu else []
    return options


def _mount(source: PurePosixPath, target: str, *flags: str) -> str:
    """Docker reads it as a line of CSV."""
    fields = "type=bind", f"source={source}", f"target={target}", *flags
    return ",".join(f'"{field}"' if "," in field else field for field in fields)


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
    probe: list[object] = ["--task", placed.service.task, "--timeout", seconds]
    probe += [f"--model={placed.alias}", "--slice", slice_of(placed.port)]
    return probe + (["--key-file", placed.secrets[API_KEY]] if API_KEY in placed.secrets else [])
