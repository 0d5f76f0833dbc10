"""The keys that the fleet's files give each host, and the one that this controller holds."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

from sparkform.resources.gateway.keys.records import OF_SERVICE
from sparkform.spec import Fleet, Gateway, Host, Secret
from sparkform.spec.key import digest_of, hash_of
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Invalid, KeyPath
from sparkform.spec.scalars import LocalPath
from sparkform.spec.secret import secrets_in

OWN_KEY = Secret(env="SPARKFORM_KEY")


class Declared(NamedTuple):
    at: KeyPath
    secret: Secret


def declared_keys(host: Host) -> dict[str, Declared]:
    named = host.gateway.named_keys if host.gateway else {}
    return {name: Declared(("gateway", "keys", name), key) for name, key in named.items()} | {
        name + OF_SERVICE: Declared(("services", name, "api_key"), service.key)
        for name, service in host.enabled_services.items()
        if service.key
    }


def misspellings(secret: Secret, fleet: Fleet, known: Collection[str]) -> Iterator[str]:
    """Find the variables that may be meant for it: named almost so, and holding an unknown key."""
    own = (secret.env or "").upper()
    for name, value in os.environ.items() if own else ():
        is_near = SequenceMatcher(None, own, name.upper()).ratio() >= 0.85
        is_unknown = is_near and value.strip() and hash_of(value.strip()) not in known
        if is_unknown and all(other.env != name for _, other in secrets_in(fleet.hosts)):
            yield name


def held_key(fleet: Fleet, gateway: Gateway) -> Secret | None:
    """Find one of a gateway's keys in clear: as declared, in $SPARKFORM_KEY, or in secrets/."""
    hashes = set(map(digest_of, gateway.named_keys.values())) - {None}
    paths = sorted(fleet_folder(fleet.inventory).glob("secrets/*"))
    files = (Secret.model_construct(file=LocalPath(path, path.name)) for path in paths)
    for secret in (*gateway.named_keys.values(), OWN_KEY, *files):
        # The folder holds other secrets too, which are no keys.
        with suppress(Invalid):
            if secret.reveal_token() and digest_of(secret) in hashes:
                return secret
    return None
