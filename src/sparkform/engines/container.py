"""Any other OpenAI-compatible server, from its `command`, alone or as one rank of several."""

import re
from collections.abc import Iterator

from sparkform.engines.containers import launch, placeholders
from sparkform.engines.containers.engine import KEYED, ONE_POOL, UNCOUNTED, ContainerEngine
from sparkform.engines.containers.flags import amounts, by_flag, flags_in, not_numbers, refused
from sparkform.engines.containers.launch import CACHE, KEY_FILE, Launch, ServerCommand
from sparkform.lock.pins import Lock
from sparkform.spec import Host, Service
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB

# Enough for a server that batches. One that takes fewer keeps the rest in its own queue.
_UNKNOWN_SLOTS = 64
_SHARE_FLAGS = dict.fromkeys(
    ("--gpu-memory-utilization", "--device-memory-utilization", "--kv-cache-memory-bytes"),
    "set `memory`, and give the server a limit to match in `command`",
)
# With each, SGLang or vLLM takes this many gigabytes beside the limit that it is given.
_COUNTED = "--hicache-size", "--cpu-offload-gb", "--kv-offloading-size"
_UNCOUNTED = by_flag(
    {
        "--enable-hierarchical-cache --enable-hicache --hicache-ratio": "add `--hicache-size`",
        "--enable-lmcache --enable-flexkv --enable-hisparse --enable-paged-experts "
        "--kv-transfer-config": ONE_POOL,
    }
)

# Not every server is filtered, since one whose processes have several users would cut itself off.
_OPENS_RANK_PORTS = re.compile(r"vllm|sglang|trtllm|tensorrt_llm|torchrun|mpirun")


class AnyServer(ContainerEngine):
    keys = frozenset({"command", "context", "draft", "health", "image", "mods", "slots", "workers"})

    def check(self, service: Service) -> Iterator[Invalid]:
        yield from refused(flags_in(service.args, _SHARE_FLAGS), KEYED, _SHARE_FLAGS)
        sized = "--hicache-size" in self.beside_share(service)
        uncounted = {f: fix for f, fix in _UNCOUNTED.items() if not sized or fix == ONE_POOL}
        for key in "command", "args":
            flags = flags_in(getattr(service, key), key=key)
            yield from refused(flags, UNCOUNTED, uncounted)
            yield from not_numbers(flags, _COUNTED)
        if service.has_auto_draft:
            cause = "`auto` must know the engine, to tell it of the drafter"
            yield Invalid(cause, "name the drafter, or set `engine`", at=("draft",))
        else:
            yield from launch.unnamed_draft(service, "`{draft}` to `command`")
        yield from launch.objections_to_ranks(service)
        yield from placeholders.objections(service)
        text = " ".join((*service.command, *service.args))
        if not service.command:
            fix = "add `command:` with the program and its flags, using {model}, {host} and {port}"
            yield Invalid("nothing says how to start the server", fix)
        elif "{host}" not in text:
            cause = f"nothing tells the server to listen on {service.bind_address}"
            yield Invalid(cause, "pass it {host}, such as `--host {host}`", at=("command",))
        if service.key and "{api_key_file}" not in text and service.key not in service.env.values():
            fix = (
                "pass {api_key_file} in `command`, or put the same secret in a variable under `env`"
            )
            yield Invalid("nothing gives this key to the server", fix, at=("api_key",))
        elif not service.key and "{api_key_file}" in text:
            yield Invalid("`{api_key_file}` stands for no key", "add `api_key`", at=("command",))

    def requests_at_once(self, service: Service, host: Host, lock: Lock) -> int:
        return service.slots if service.has_own_slots else _UNKNOWN_SLOTS

    def beside_share(self, service: Service) -> dict[str, int]:
        given = amounts(flags_in((*service.command, *service.args)))
        return {flag: int(given[flag] * GIB) for flag in _COUNTED if given.get(flag)}

    def command(self, service: Service, given: Launch) -> ServerCommand:
        # Only the head is given the key, or answers beyond its own host.
        host, key = ("127.0.0.1", "/dev/null") if given.rank else (service.bind_address, KEY_FILE)
        of_rank = placeholders.of_rank(service, given)
        values = {"host": host, "port": given.port, "api_key_file": key, **given.paths, **of_rank}
        argv = launch.filled((*service.command, *service.args), values)
        variables = {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": CACHE}
        uses_harmony = any("vllm" in word or "sglang" in word for word in service.command[:3])
        return ServerCommand(
            argv,
            variables,
            needs_vocabulary=uses_harmony and launch.is_gpt_oss(service),
            has_ranks=any(map(_OPENS_RANK_PORTS.search, service.command)),
            env_values=of_rank,
        )


ENGINE = AnyServer()
