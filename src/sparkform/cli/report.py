"""Write what a maintainer needs to know of a fleet, and not whose it is: status --report."""

import getpass
import json
import os
import platform
import re
import shlex
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from sparkform.agent.system import Json
from sparkform.lock.hub_access import token_of
from sparkform.spec import BadInput, Fleet, Host
from sparkform.spec.host import LOCAL
from sparkform.spec.image import Image
from sparkform.spec.problems import Invalid, Place
from sparkform.spec.secret import secrets_in
from sparkform.spec.secret_signs import names_secret
from sparkform.ssh.route import Route, Unreachable
from sparkform.verbs.status.anonymity import Anonymiser
from sparkform.verbs.status.host import hiding, rewritten

_PUBLIC_REGISTRIES = {"docker.io", "ghcr.io", "nvcr.io", "quay.io"}
_TEXT = "<text>"
_FLAG, _AMOUNT = r"--[a-z][\w.-]*|-[a-z]{1,5}", r"(?i)-?[\d.]{1,9}[kmg]?|true|false|on|off|auto"


def check_writable(path: Path) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        fix = "name a file in a folder that exists, like report.json"
        raise BadInput.at(Place(key="--report"), f"{path} cannot be written", fix)


def report_of(fleet: Fleet, found: Mapping[str, Json], *, with_text: bool = False) -> str:
    """`found` has each host's description, or for one that could not be read its problems."""
    hosts, users = [socket.gethostname(), *fleet.hosts], [getpass.getuser()]
    secrets, told = list[str](), {name: dict(one) for name, one in found.items()}
    for host in fleet.hosts.values():
        hosts += _machines(host)
        users += _people(host)
        secrets += _secrets(host)
        with suppress(Invalid):
            secrets.append(token_of(host.hub) or "")
    apps = {name for host in fleet.hosts.values() for name in host.apps}
    for one in told.values():
        hosts += one.pop("host_names", ())
        users += one.pop("user_names", ())
        users += {name for name in one.pop("key_names", ()) if "/" not in name} - apps
        if "units" in one and not with_text:
            one["units"] = {name: _without_text(unit) for name, unit in one["units"].items()}
    versions = {name: version(name) for name in ("sparkform", "pyinfra")}
    versions |= {"python": platform.python_version(), "system": platform.platform()}
    hide, anonymise = hiding(secrets), Anonymiser(hosts, users)
    safe = rewritten(told, lambda text: anonymise(hide(text)))
    return json.dumps({"controller": versions, "hosts": safe}, indent=2) + "\n"


def _without_text(unit: Json) -> Json:
    """No pattern finds a prompt, or a secret that was never declared as one."""
    settings = dict(unit["settings"] or {})
    for key, value in settings.items():
        if key in ("args", "command"):
            settings[key] = " ".join(_flags_and_amounts(value))
        elif key == "expect" or key.startswith("env."):
            settings[key] = _if_amount(key, value)
    return unit | {"settings": settings, "log": []}


def _flags_and_amounts(line: str) -> Iterator[str]:
    name = ""
    for word in shlex.split(line.removeprefix("[").removesuffix("]")):
        flag, equals, value = (word := word.removesuffix(",")).partition("=")
        if re.fullmatch(_FLAG, flag) and not names_secret(name):
            yield f"{flag}={_if_amount(flag, value)}" if equals else flag
            name = "" if equals else flag
        else:
            yield _if_amount(name, word)
            name = ""


def _if_amount(name: str, value: str) -> str:
    return value if re.fullmatch(_AMOUNT, value) and not names_secret(name) else _TEXT


def _secrets(host: Host) -> Iterator[str]:
    for _, secret in secrets_in(host):
        with suppress(Invalid):
            yield secret.reveal() or ""


def _machines(host: Host) -> Iterator[str]:
    yield from (host.address, _ssh_setting(host, "hostname"))
    yield from re.findall(r"[\w.-]*[a-zA-Z][\w.-]*", _ssh_setting(host, "proxyjump"))
    images = (*host.images, *(one.image for one in host.workloads.values() if one.image))
    registries = {*host.registries, *(Image.parse(name).registry for name in images)}
    yield from (urlsplit(f"//{name}").hostname or "" for name in registries - _PUBLIC_REGISTRIES)


def _people(host: Host) -> Iterator[str]:
    yield host.ssh.user or _ssh_setting(host, "user")
    yield from (account.user for account in host.registries.values())
    # A key is named after whoever holds it, unless that is one of the fleet's own apps.
    yield from host.gateway.named_keys.keys() - host.apps.keys() if host.gateway else ()


def _ssh_setting(host: Host, key: str) -> str:
    with suppress(Unreachable):
        return "" if host.address == LOCAL else Route(host.address, host.ssh).setting(key)
    return ""
