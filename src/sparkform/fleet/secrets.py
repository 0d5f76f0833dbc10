"""Refuse secrets and SSH files that cannot be used, before any connection."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from sparkform.fleet.certificates import certificate_and_key
from sparkform.fleet.unignored import unignored_secrets
from sparkform.lock.local import pin_file
from sparkform.spec import BadInput, Fleet, Host, Secret, Service
from sparkform.spec.problems import Invalid, KeyPath

Attempts = Iterator[tuple[KeyPath, Callable[[], object]]]


def check_secrets(fleet: Fleet, *, only_logins: bool = False) -> None:
    """A removal needs `only_logins`, and must work when all else is gone."""
    problems = [] if only_logins else list(unignored_secrets(fleet))
    for name, host in fleet.hosts.items():
        for at, attempt in chain(_to_log_in(host), () if only_logins else _to_converge(host)):
            try:
                attempt()
            except Invalid as error:
                problems.append(fleet.problem(error, "hosts", name, *at))
    if problems:
        raise BadInput(problems)


def _to_log_in(host: Host) -> Attempts:
    if host.ssh.sudo_password:
        yield ("ssh", "sudo_password"), host.ssh.sudo_password.reveal
    for key, path in (("key", host.ssh.key), ("config", host.ssh.config)):
        if path and not path.path.is_file():
            yield ("ssh", key), partial(pin_file, path.path)


def _to_converge(host: Host) -> Attempts:
    if host.hub.token:
        yield ("hub", "token"), host.hub.token.reveal_token
    yield ("proxy",), host.proxy_url
    for registry, account in host.registries.items():
        yield ("registries", registry, "password"), account.password.reveal
    for name, key in host.gateway.named_keys.items() if host.gateway else ():
        yield ("gateway", "keys", name), key.reveal_token
    if host.gateway and host.gateway.tls:
        yield ("gateway", "tls"), partial(certificate_and_key, host.gateway.tls)
    for at, workload in host.workloads.items():
        if isinstance(workload, Service) and workload.key:
            yield (*at, "api_key"), workload.key.reveal_token
        for part in ("env", "files"):
            for name, value in getattr(workload, part).items():
                if isinstance(value, Secret):
                    yield (*at, part, name), value.reveal
