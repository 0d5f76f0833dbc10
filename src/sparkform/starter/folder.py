"""The text of a new fleet's files."""

import sys
from dataclasses import dataclass
from typing import Any

import yaml

from sparkform.spec.scalars import GIB
from sparkform.spec.schema import SCHEMA_FILE, schema_text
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
_MODELINE = f"# yaml-language-server: $schema=../{SCHEMA_FILE}"


@dataclass(frozen=True)
class HostEntry:
    name: str
    # Its address, its `ssh`, and what else the command line gave.
    keys: dict[str, Any]
    found: Found
    model: object


def shared_files() -> dict[str, str]:
    models = [f"  {name}: {_inline(source)}" for name, source in MODELS.items()]
    heading = "# Every host starts from this file. A model is fetched only once a service names it."
    return SCRIPTS | {
        ALL: "\n".join([_MODELINE, heading, "models:", *models, ""]),
        SCHEMA_FILE: schema_text(),
        KEYS_IGNORED: "# Commit this file, so that clones ignore the rest too.\n*\n!.gitignore\n",
    }


def default_model(found: Found) -> str:
    return "gemma-31b" if found.identity.is_spark else "gemma-e2b"


def inventory_text(
    entries: list[HostEntry], links: list[dict[str, int]], listen: str = "localhost"
) -> str:
    lines = [_MODELINE, "hosts:"]
    for entry in entries:
        keys = entry.keys | _hardware(entry.found)
        lines += [f"  # {' '.join(entry.found.description.split())}", f"  {_inline(entry.name)}:"]
        lines += [f"    {key}: {_inline(value)}" for key, value in keys.items()]
        lines += ["    gateway:", f"      listen: {_inline(listen)}", "      keys:"]
        lines += [f"        owner: {{file: {KEY_FILE}}}"]
        lines += ["    services:", "      chat:", f"        model: {_inline(entry.model)}"]
        # Hosts that give one alias different models would be no replicas.
        lines += [] if entry.model == entries[0].model else ["        alias: other-chat"]
    if links:
        lines += ["# A service's `workers` divide its model among linked hosts.", "links:"]
    spare_ports = {entry.name for entry in entries if len(entry.found.cabled) > 1}
    for ports in links:
        lines += [f"  - hosts: {_inline(list(ports))}"]
        # A host with one cable finds its port by itself, even after the cable has moved.
        named = {host: port for host, port in ports.items() if host in spare_ports}
        lines += [f"    ports: {_inline(named)}"] if named else []
    return "\n".join([*lines, ""])


def _hardware(found: Found) -> dict[str, object]:
    if found.identity.is_spark:
        return {}
    total = found.profile.memory
    # The default reserve suits a Spark, and may be all that a small machine has.
    reserve = min(max(total // GIB // 8, 1), 8)
    memory = {"total": f"{total * 10 // GIB / 10} GiB", "reserve": f"{reserve} GiB"}
    return ({} if found.profile.gpu else {"accelerator": "cpu"}) | {"memory": memory}


def _inline(value: object) -> str:
    """Inside a list, where YAML quotes whatever could be misread anywhere."""
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=sys.maxsize)
    return text.strip()[1:-1]
