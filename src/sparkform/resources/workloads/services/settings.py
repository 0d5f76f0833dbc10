"""All that a service's unit follows from, in its owner's words, for a plan to compare."""

import shlex

from sparkform.agent.system import format_size
from sparkform.engines.placement import Placement
from sparkform.fleet.node import Member
from sparkform.resources.units.differences import FIX, SIZES
from sparkform.spec import Secret, Service

# Secrets are compared by their files, and the others below by what they came to.
_APART = {"api_key", "enabled", "env", "expect", "files", "idle", "llama_cpp", "mods"}
# What concerns a worker that its head sends its layers to.
_OF_A_WORKER = "model", "llama_cpp", "build", "env.GGML_", "links", "storage", "accelerator"


def settings_of(member: Member, placed: Placement) -> dict[str, str]:
    service, host = member.service, member.node.spec
    settings = {
        key: _shown(key, value)
        for key, field in Service.model_fields.items()
        if key not in _APART and (value := getattr(service, key))
        if value != field.default or isinstance(value, int)
    }
    if service.sizes:
        settings |= {"slots": str(service.sizes.slots), SIZES: str(service.sizes)}
    variables = service.env.items()
    settings |= {f"env.{k}": shlex.quote(v) for k, v in variables if not isinstance(v, Secret)}
    # Each is named for its contents.
    for key, found in placed.stored.items():
        settings[f"{key} hash"] = found.folder.name.rpartition("-")[2][:7]
    if source := member.build_source:
        settings |= {"llama_cpp": str(source), "build": placed.program.rpartition("/")[2][:7]}
    else:
        settings["image hash"] = placed.program.rpartition(":")[2][:7]
    if placed.group:
        settings["layers"] = "+".join(map(str, placed.layers)) or "shared"
        settings["links"] = " ".join(peer.endpoint for peer in placed.group)
    if placed.second_port:
        settings["second port"] = str(placed.second_port)
    settings |= {"storage": host.storage, "accelerator": host.accelerator}
    if not member.holds_model:
        return {key: value for key, value in settings.items() if key.startswith(_OF_A_WORKER)}
    if service.is_on_demand:
        settings["idle"] = f"{service.idle} s" if service.idle else "never"
    if service.expect and not member.is_worker:
        settings["expect"] = "; ".join(f"{e.contains!r} to {e.ask!r}" for e in service.expect)
    if service.listen == "lan" and not service.key and not member.is_worker:
        settings["open to the LAN"] = ""
    return settings | {f"{FIX}{fix}": "" for fix in member.engine.fixes(placed)}


def _shown(key: str, value: object) -> str:
    if isinstance(value, int) and key in ("memory", "cache"):
        return format_size(value)
    if isinstance(value, int) and key != "port" and not value % 1024:
        return f"{value // 1024}k"
    if isinstance(value, tuple):
        return f"[{', '.join(map(shlex.quote, value))}]"
    return str(value)
