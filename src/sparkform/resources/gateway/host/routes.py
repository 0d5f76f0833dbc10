"""Give a gateway its identity and its routes, and take it away again."""

import secrets
import shutil
import tempfile
from dataclasses import field
from pathlib import Path

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.manifests import remove_if_empty
from sparkform.agent.paths import GATEWAY, GATEWAY_UNIT, SECRETS, UNITS
from sparkform.agent.protocol import Request, attempt, encode
from sparkform.agent.records import delete_state, write_state
from sparkform.agent.system import Failure, exclusively, read_text, run, write_file
from sparkform.resources.gateway.facts import OWN_SECRETS, SOCKET_UNITS, SOCKETS, chain_and_key
from sparkform.resources.gateway.host import process
from sparkform.resources.gateway.host.config import config_text
from sparkform.resources.gateway.records import (
    IDENTITY,
    RECORD,
    SECRET_FOLDER,
    Routing,
    stored_routing,
)
from sparkform.resources.units.host import lifecycle

JOB = "gateway"
_AUTHORITY = """[ca]
default_ca = own
[own]
database = index
serial = serial
new_certs_dir = .
default_md = sha256
policy = names
[names]
commonName = supplied
"""


class MakeIdentity(Request[None]):
    """Its key never leaves the host."""

    def run(self) -> None:
        SECRETS.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=GATEWAY.parent) as folder:
            for name, text in (("config", _AUTHORITY), ("index", ""), ("serial", "01\n")):
                Path(folder, name).write_text(text)
            key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key"
            subject = "-subj", f"/CN=sparkform-{secrets.token_hex(8)}"
            run("openssl", "req", "-new", *key, *subject, "-out", "request", cwd=folder)
            # Only `ca` can backdate one, so that no host's clock matters.
            dates = "-startdate", "19700102000000Z", "-enddate", "99991231000000Z"
            signing = "ca", "-batch", "-notext", "-config", "config", "-selfsign", "-keyfile", "key"
            run("openssl", *signing, *dates, "-in", "request", "-out", "signed", cwd=folder)
            parts = (Path(folder, name).read_text() for name in ("signed", "key"))
            write_file(IDENTITY, "".join(parts), 0o600)


class SetRoutes(Job[None]):
    """Only routes that HAProxy has taken are stored, so a boot has the last that worked."""

    routing: Routing
    socket_units: dict[str, str]
    secrets: dict[str, str] = field(repr=False)

    def run(self, progress: Progress) -> None:
        with exclusively(process.LOCK):
            before, earlier = stored_routing(), read_text(process.CONFIG)
            try:
                for path, text in self.secrets.items():
                    key = _key_for(text, before) if path == self.routing.tls else ""
                    write_file(Path(path), text + key, 0o600)
                self._set_up_sockets()
                process.apply_config(self.routing, worded := config_text(self.routing))
                write_state(RECORD, encode(self.routing) | {"text": worded})
            except (Failure, OSError) as error:
                if before:
                    attempt(lambda: process.lay_out(before, earlier))
                kept = "; it keeps its earlier routes" if before else ""
                raise Failure(f"{error}{kept}", getattr(error, "log", "")) from None
            finally:
                _drop_unused_secrets(stored_routing())

    def _set_up_sockets(self) -> None:
        if stale := [n for n, text in self.socket_units.items() if read_text(UNITS / n) != text]:
            for name in stale:
                write_file(UNITS / name, self.socket_units[name])
            lifecycle.reload()
        run("systemctl", "start", *SOCKETS.values())


def _key_for(pem: str, before: Routing | None) -> str:
    """Give the key in use, for a certificate that was renewed by someone who does not have it."""
    if chain_and_key(pem)[1] or not (before and before.tls):
        return ""
    return chain_and_key(read_text(Path(before.tls)))[1]


class RemoveGateway(Job[None]):
    def run(self, progress: Progress) -> None:
        progress("waiting for requests in flight")
        remove_gateway()


def remove_gateway() -> None:
    lifecycle.remove(GATEWAY_UNIT)
    run("systemctl", "stop", *SOCKET_UNITS, check=False)
    run("systemctl", "reset-failed", *SOCKET_UNITS, check=False)
    for name in SOCKET_UNITS:
        (UNITS / name).unlink(missing_ok=True)
    lifecycle.reload()
    _drop_unused_secrets(None)
    IDENTITY.unlink(missing_ok=True)
    remove_if_empty([SECRET_FOLDER])
    shutil.rmtree(GATEWAY, ignore_errors=True)
    delete_state(RECORD)


def _drop_unused_secrets(routing: Routing | None) -> None:
    used = {routing.tls, *routing.keys.values()} if routing else set()
    for path in (path for pattern in OWN_SECRETS for path in SECRET_FOLDER.glob(pattern)):
        if str(path) not in used:
            path.unlink()
