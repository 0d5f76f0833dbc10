"""Describe a host for a maintainer. Its secrets are taken out before anything leaves it."""

import pwd
import re
import socket
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from sparkform.agent.memory_usage import gpu_processes
from sparkform.agent.paths import SECRETS
from sparkform.agent.protocol import Query
from sparkform.agent.records import host_record, read_state
from sparkform.agent.system import Json, processes_in, read_text, run, tail
from sparkform.resources.gateway.keys.records import KEY_RECORD, KeyRecord
from sparkform.resources.units.records import Version, latest_versions, read_records

HIDDEN = "<secret>"
_LOG_LINES = 80
# Those of people, on Debian and Ubuntu.
_USER_IDS = range(1000, 60000)


class Describe(Query[Json]):
    """The lists of `_names` in the reply are for the controller to replace."""

    findings: Json
    asks_gpu: bool

    def run(self) -> Json:
        hide = hiding(_stored_secrets())
        on_gpu = gpu_processes() if self.asks_gpu else None
        units = {one.unit: _unit(one, on_gpu, hide) for one in latest_versions(read_records())}
        owner, applied = (record := host_record()).owner, record.applied
        labels = f"{owner.label if owner else ''}\n{applied.by if applied else ''}"
        people = re.findall(r"(?m)^([^@\s]+)@([^:\s]+)", labels)
        keys = read_state(KeyRecord, KEY_RECORD) or KeyRecord()
        users = [user.pw_name for user in pwd.getpwall() if user.pw_uid in _USER_IDS]
        return dict(rewritten(self.findings | {"units": units}, hide)) | {
            "host_names": [socket.gethostname(), *(machine for _, machine in people)],
            # The files no longer name the holder of a revoked key.
            "key_names": [name for one in keys.hosts for name, _ in one.keys],
            "user_names": users + [user for user, _ in people],
        }


def hiding(secrets: Iterable[str]) -> Callable[[str], str]:
    """Give a function that takes them out of a text, also where it has but one of their lines."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()} - {""}
    pattern = re.compile("|".join(map(re.escape, sorted(lines, key=len, reverse=True))) or "(?!)")
    return lambda text: pattern.sub(HIDDEN, text)


def rewritten(value: Any, change: Callable[[str], str]) -> Any:
    """Change every text in a JSON value, keys too."""
    if isinstance(value, dict):
        return {change(key): rewritten(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [rewritten(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def _stored_secrets() -> Iterator[str]:
    for path in filter(Path.is_file, SECRETS.rglob("*")):
        text = read_text(path)
        variable = path.name.startswith("env-") and re.fullmatch(r'(?s)\w+="(.*)"\n', text)
        yield re.sub(r"\\(.)", r"\1", variable[1]) if variable else text


def _unit(
    version: Version, on_gpu: dict[int, tuple[str, int]] | None, hide: Callable[[str], str]
) -> Json:
    pids = processes_in(f"/{re.escape(version.cgroup or version.unit)}")
    options = "--quiet", "--output=cat", f"--lines={_LOG_LINES}"
    log = run("journalctl", *options, f"--unit={version.unit}", check=False).stdout
    return {
        "settings": version.settings,
        "claim": version.claim,
        "resident": sum(_size(pid, "VmRSS") for pid in pids),
        "resident_peak": sum(_size(pid, "VmHWM") for pid in pids),
        "gpu": None if on_gpu is None else sum(on_gpu[pid][1] for pid in pids & on_gpu.keys()),
        # Hidden first, since a secret that is cut short would no longer be found.
        "log": tail(hide(log), _LOG_LINES).splitlines(),
    }


def _size(pid: int, name: str) -> int:
    found = re.search(rf"{name}:\s+(\d+) kB", read_text(Path(f"/proc/{pid}/status")))
    return int(found[1]) * 1024 if found else 0
