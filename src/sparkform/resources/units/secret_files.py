"""Choose the file on the host that holds each of a unit's secrets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from secrets import token_hex
from typing import NamedTuple

from sparkform.agent.paths import SECRETS
from sparkform.resources.units.facts import UnitFacts, fingerprint
from sparkform.spec import Secret
from sparkform.spec.problems import Invalid, KeyPath

SALT = token_hex(16)
_VARIABLE, FILE = "env-", "file-"


class Slot(NamedTuple):
    folder: str
    name: str
    # The file that it has now, if any; and the key that names its secret.
    in_use: str
    at: KeyPath


@dataclass
class SecretFiles:
    # By slot, and what each path must hold.
    paths: dict[str, str] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict, repr=False)
    # These are not set on the controller, so the host's stay.
    kept: list[Secret] = field(default_factory=list)

    def choose(self, slot: Slot, secret: Secret, content: str | None, found: UnitFacts) -> str:
        """Give the file for `content`, or for None the one in use."""
        prefix, in_use = secret_path(slot.folder, slot.name, ""), slot.in_use
        stored = {path: digest for path, digest in found.secrets.items() if path.startswith(prefix)}
        if content is None:
            if in_use not in stored:
                cause = f"{secret} is not set, and the host has no earlier value"
                raise Invalid(cause, "set it, and rerun", at=slot.at)
            self.kept.append(secret)
            return self.paths.setdefault(slot.name, in_use)
        digest = fingerprint(SALT, content.encode())
        same = (path for path in (in_use, *stored) if stored.get(path) == digest)
        numbers = [int(path.removeprefix(prefix)) for path in (*stored, in_use) if path]
        path = self.paths[slot.name] = next(same, f"{prefix}{max(numbers, default=0) + 1}")
        self.contents[path] = content
        return path


def secret_variables(env: Mapping[str, object]) -> dict[str, Secret]:
    """Give the secrets among a unit's variables, by their slots."""
    return {_VARIABLE + name: value for name, value in env.items() if isinstance(value, Secret)}


def secret_path(unit: str, slot: str, number: int | str = 1) -> str:
    """A changed secret gets the next number, which tells nothing of its value."""
    return str(SECRETS / unit / f"{slot}.{number}")


def choose_files(unit: str, secrets: Mapping[str, Secret], found: UnitFacts) -> SecretFiles:
    """Raises Invalid for one that neither the controller nor the host has."""
    chosen, latest = SecretFiles(), found.record(unit).latest
    for slot, secret in secrets.items():
        in_use = latest.secrets.get(slot, "") if latest else ""
        at: KeyPath = ("files",) if slot.startswith(FILE) else ("api_key",)
        at = ("env", slot.removeprefix(_VARIABLE)) if slot.startswith(_VARIABLE) else at
        chosen.choose(Slot(unit, slot, in_use, at), secret, content_of(slot, secret), found)
    return chosen


def content_of(slot: str, secret: Secret) -> str | None:
    if slot.startswith(FILE):
        return (text := secret.reveal()) and (f"{text}\n" if "\n" in text else text)
    if not slot.startswith(_VARIABLE):
        return (token := secret.reveal_token()) and f"{token}\n"
    if (value := secret.reveal()) is None:
        return None
    escaped = "".join(f"\\{letter}" if letter in '"\\`$' else letter for letter in value)
    return f'{slot.removeprefix(_VARIABLE)}="{escaped}"\n'
