"""What goes into the unit of a llama-server, or of an RPC worker."""

from pathlib import PurePosixPath

from sparkform.agent.paths import API_KEY, COMMAND, CUDA_CACHES, USER
from sparkform.agent.unit_text import Parts, Settings, bind, environment, literal, quoted
from sparkform.engines.llama_cpp.argv import (
    ServerSetup,
    check_against_build,
    server_argv,
    server_variables,
    worker_argv,
)
from sparkform.engines.llama_cpp.sizing import settings_for, shapes
from sparkform.engines.placement import Placement
from sparkform.spec.problems import Invalid

# Left out on purpose, since a CPU passes them and CUDA may not: PrivateDevices, DevicePolicy,
# ProtectClock (which implies a device policy), ProcSubset and MemoryDenyWriteExecute.
_SANDBOX = (
    ("User", USER),
    ("NoNewPrivileges", "yes"),
    ("CapabilityBoundingSet", ""),
    ("ProtectSystem", "strict"),
    ("ProtectHome", "tmpfs"),
    ("PrivateTmp", "yes"),
    ("ProtectControlGroups", "yes"),
    ("RestrictSUIDSGID", "yes"),
    ("RestrictNamespaces", "yes"),
    ("LockPersonality", "yes"),
    # llama.cpp would take settings from here that the budget knows nothing of.
    ("InaccessiblePaths", "-/etc/llama.cpp"),
)


def unit_parts(placed: Placement) -> Parts:
    parts = _worker(placed) if placed.rank else _server(placed)
    parts.gate += ["--gpu", f"{placed.program}/bin/llama-server"] if placed.gpu else []
    # With swap, an overfull host thrashes for minutes before anything is killed.
    settings: Settings = [("LimitMEMLOCK", "infinity"), ("LimitCORE", 0), ("MemorySwapMax", 0)]
    if placed.gpu:
        # The user has no home, so a build for another GPU would be compiled at every start.
        cache = CUDA_CACHES / placed.unit
        settings += [("Environment", f"CUDA_CACHE_PATH={cache}"), ("ReadWritePaths", f"-{cache}")]
    parts.settings = [*settings, *parts.settings, *_SANDBOX]
    parts.mounts.insert(0, PurePosixPath(placed.program))
    return parts


def server_setup(placed: Placement) -> ServerSetup:
    paths = {key: str(found.folder / found.files[0].name) for key, found in placed.stored.items()}
    paths |= {key: _inside(placed, key, files[0]) for key, files in placed.foreign.items()}
    return ServerSetup(
        program=f"{placed.program}/bin/llama-server",
        known_flags=placed.flags,
        alias=placed.alias,
        gpu=placed.gpu,
        paths=paths,
        shapes=shapes(placed.service, placed.lock),
        key_file=f"/run/credentials/{placed.unit}/{API_KEY}" if placed.service.key else None,
        workers=[worker.endpoint for worker in placed.group[1:]],
        layers=placed.layers,
    )


def _server(placed: Placement) -> Parts:
    service, setup, foreign = placed.service, server_setup(placed), placed.foreign
    if placed.flags is not None:
        check_against_build(service, placed.flags)
    folders = {key: found.folder for key, found in placed.stored.items()}
    weights = sum(found.size for key, found in placed.stored.items() if key != "files")
    # Allows for a disk that gives 100 MB/s, and for a model of unknown size filling a Spark.
    seconds = 300 + (1200 if foreign else weights // 10**8)
    probe = [*placed.probe, "--task", service.task, "--timeout", seconds]
    settings: Settings = [
        ("BindReadOnlyPaths", bind(f, f)) for f in dict.fromkeys(folders.values())
    ]
    for key, files in foreign.items():
        settings += [("BindReadOnlyPaths", bind(f, _inside(placed, key, f))) for f in files]
    settings += [("RuntimeDirectory", placed.unit)] if foreign else []
    settings += [("WorkingDirectory", literal(folders["files"]))] if service.files else []
    defaults = {"LLAMA_CACHE": "/tmp/llama.cpp"}
    defaults |= server_variables(settings_for(service, setup.shapes, placed.gpu))
    settings += [("Environment", f"{name}={value}") for name, value in defaults.items()]
    settings += environment(service.env)
    for slot, path in placed.secrets.items():
        if slot == API_KEY:
            settings.append(("LoadCredential", f"{API_KEY}:{path}"))
            probe += ["--key-file", path]
        else:
            settings.append(("EnvironmentFile", path))
    gate: list[object] = [word for worker in setup.workers for word in ("--worker", worker)]
    mounts = [files[0] for files in foreign.values()]
    parts = Parts(server_argv(service, setup), probe, settings, gate, [*folders.values()], mounts)
    parts.before_gate = [[*COMMAND, "head"]] if setup.workers else []
    return parts


def _worker(placed: Placement) -> Parts:
    if not placed.rpc_server:
        raise Invalid("this build of llama.cpp has no RPC server", "use another", at=("workers",))
    own, cache, variables = placed.group[placed.rank], placed.worker_cache, placed.service.env
    assert cache
    settings: Settings = [
        ("BindPaths", bind(cache, cache)),
        ("Environment", quoted(f"LLAMA_CACHE={cache}")),
        *environment({name: variables[name] for name in variables if name.startswith("GGML_")}),
        # RPC has no authentication, and whoever connects can run code as the worker.
        ("IPAddressDeny", "any"),
        ("IPAddressAllow", own.head_address),
    ]
    program, address = f"{placed.program}/bin/{placed.rpc_server}", own.addresses[0]
    return Parts(
        argv=worker_argv(program, address, placed.port, placed.gpu),
        probe=[*placed.probe, "--task", "worker", "--timeout", 120],
        settings=settings,
        gate=["--address", address],
        folders=[cache],
        after_gate=[[*COMMAND, "tensors", cache]],
    )


def _inside(placed: Placement, key: str, file: PurePosixPath) -> str:
    """Say where the sandbox shows a file of the host's, whose own folders may be closed to it."""
    return f"/run/{placed.unit}/{key}/{file.name}"
