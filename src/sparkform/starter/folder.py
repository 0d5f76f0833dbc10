"""The text of a new fleet's files."""

from dataclasses import dataclass
from itertools import count
from typing import Any

from sparkform.spec import Gateway
from sparkform.spec.document import inline
from sparkform.spec.key import hash_of
from sparkform.spec.scalars import GIB
from sparkform.spec.schema import SCHEMA_FILE, schema_text
from sparkform.spec.service import FIRST_PORT
from sparkform.starter.hosts import Found
from sparkform.starter.scripts import SCRIPTS

ALL = "group_data/all.yaml"
# Git ignores the folder by a file inside it, so no .gitignore of the owner's is edited.
KEY_FILE, KEYS_IGNORED = "secrets/gateway-key", "secrets/.gitignore"
MODELS = {
    "gemma-31b": {
        "repo": "ggml-org/gemma-4-31B-it-GGUF",
        "revision": "4fa4fdf38bee237b5c9e8a5b4e72cf39404c9dcc",
        "quant": "Q4_0",
    },
    "gemma-26b-a4b": "ggml-org/gemma-4-26B-A4B-it-GGUF:Q4_0",
    "gemma-e2b": "ggml-org/gemma-4-E2B-it-GGUF:Q4_0",
    "gpt-oss-120b": "ggml-org/gpt-oss-120b-GGUF:MXFP4",
    "qwen3-235b": "Qwen/Qwen3-235B-A22B-GGUF:Q4_K_M",
}
# The memory that the larger model needs, with its context, the gateway and the reserve.
_ROOM_FOR_LARGER = 40 * GIB
_MODELINE = f"# yaml-language-server: $schema=../{SCHEMA_FILE}"


@dataclass(frozen=True)
class HostEntry:
    name: str
    # Its address, its `ssh`, and what else the command line gave.
    keys: dict[str, Any]
    found: Found
    model: object


def shared_files() -> dict[str, str]:
    models = [f"  {name}: {inline(source)}" for name, source in MODELS.items()]
    heading = "# Every host starts from this file. A model is fetched only once a service names it."
    return SCRIPTS | {
        ALL: "\n".join([_MODELINE, heading, "models:", *models, ""]),
        SCHEMA_FILE: schema_text(),
        KEYS_IGNORED: "# Commit this file, so that clones ignore the rest too.\n*\n!.gitignore\n",
    }


def default_model(found: Found) -> str:
    free = found.profile.memory - sum(found.programs.values())
    return "gemma-31b" if found.identity.is_spark and free >= _ROOM_FOR_LARGER else "gemma-e2b"


def key_line(name: str, key: str) -> str:
    return f"{inline(name)}: {{sha256: {inline(hash_of(key))}}}"


def inventory_text(
    entries: list[HostEntry], links: list[dict[str, int]], key: str, listen: str = "localhost"
) -> str:
    lines, gateway = [_MODELINE, "hosts:"], _gateway(entries, key, listen)
    for entry in entries:
        keys = entry.keys | _hardware(entry.found)
        remarks = entry.found.description, *entry.found.neighbours
        lines += [f"  # {' '.join(remark.split())}" for remark in remarks]
        lines += [f"  {inline(entry.name)}:"]
        lines += [f"    {name}: {inline(value)}" for name, value in keys.items()]
        lines += gateway if entry is entries[0] else ["    gateway: *gateway"]
        lines += ["    services:", "      chat:", f"        model: {inline(entry.model)}"]
        lines += _port_line(entry.found.ports, FIRST_PORT, 1, " " * 8)
        # Hosts that give one alias different models would be no replicas.
        lines += [] if entry.model == entries[0].model else ["        alias: other-chat"]
    if links:
        lines += ["# A service's `workers` divide its model among linked hosts.", "links:"]
    spare_ports = {entry.name for entry in entries if len(entry.found.cabled) > 1}
    for ports in links:
        lines += [f"  - hosts: {inline(list(ports))}"]
        # A host with one cable finds its port by itself, even after the cable has moved.
        named = {host: port for host, port in ports.items() if host in spare_ports}
        lines += [f"    ports: {inline(named)}"] if named else []
    return "\n".join([*lines, ""])


def _gateway(entries: list[HostEntry], key: str, listen: str) -> list[str]:
    """It is written once, with an anchor for any further hosts."""
    taken = {port for entry in entries for port in entry.found.ports}
    return [
        "    gateway: &gateway" if len(entries) > 1 else "    gateway:",
        f"      listen: {inline(listen)}",
        # It needs the next port too.
        *_port_line(taken, Gateway.model_fields["port"].default, 2, " " * 6),
        "      # `sparkform key NAME` makes a key, and prints its line.",
        "      keys:",
        f"        {key_line('owner', key)}",
    ]


def _port_line(taken: set[int], default: int, width: int, indent: str) -> list[str]:
    port = next(p for p in count(default) if taken.isdisjoint(range(p, p + width)))
    return (
        [] if port == default else [f"{indent}port: {port}  # Another program has the usual one."]
    )


def _hardware(found: Found) -> dict[str, object]:
    """`check` reads no host, and would take each for a Spark of 128 GB."""
    total = found.profile.memory
    memory = {"total": f"{total * 10 // GIB / 10} GiB"}
    if found.identity.is_spark:
        return {"memory": memory}
    # The default reserve suits a Spark, and may be all that a small machine has.
    memory["reserve"] = f"{min(max(total // GIB // 8, 1), 8)} GiB"
    return ({} if found.profile.gpu else {"accelerator": "cpu"}) | {"memory": memory}
