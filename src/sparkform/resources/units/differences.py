"""Say how two versions of a unit differ, in their owner's words."""

import re

from sparkform.agent.unit_text import visible_lines
from sparkform.resources.units.records import Version

_MOST = 6
# Starts a setting that names a fix, for which a unit of an earlier sparkform is restarted.
FIX = "a fix: "
# What a service has of spare memory. Sizes that are first chosen at an upgrade are only a default.
SIZES = "sizes"


def differences(old: Version, new: Version) -> str:
    """Give each key's old and new value. A secret's is never shown."""
    found = _of_secrets(old.secrets, new.secrets)
    fixes = [key for key in new.settings if key.startswith(FIX) and key not in old.settings]
    fixes = fixes if old.worded_by < new.worded_by else []
    found += fixes
    if old.settings:
        found += _of_settings(old.settings, comparable_settings(old, new))
    elif fixes:
        found.append("with the changes that --diff shows")
    else:
        # The first release recorded no keys.
        found += _of_settings(_from_text(old), _from_text(new))
    more = [f"and {len(found) - _MOST} more, which --diff shows"] if len(found) > _MOST else []
    return ", ".join(found[:_MOST] + more)


def comparable_settings(old: Version, new: Version) -> dict[str, str]:
    """Give the new one's settings, less any that the old one's sparkform did not record."""
    is_unrecorded = old.worded_by < new.worded_by and SIZES not in old.settings
    return {key: value for key, value in new.settings.items() if key != SIZES or not is_unrecorded}


def _of_secrets(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [
        f"{slot.replace('env-', 'env.').replace('file-', 'files.').replace('-', '_')} "
        + ("added" if slot not in old else "changed" if slot in new else "removed")
        for slot in old | new
        if old.get(slot) != new.get(slot)
    ]


def _of_settings(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """A setting with no value is a fact, such as "open to the LAN"."""

    def change(key: str) -> str:
        if not (old.get(key) or new.get(key)):
            return key if key in new else f"no longer {key}"
        return f"{key} {old.get(key, 'unset')} -> {new.get(key, 'unset')}"

    keys = (key for key in old | new if not key.startswith(FIX))
    return [change(key) for key in keys if old.get(key) != new.get(key)]


def _from_text(version: Version) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for key, _, value in (line.partition("=") for line in visible_lines(version.text)):
        program, *flags = re.split(r" (?=--\w)", value) if key == "ExecStart" else [value]
        for name, _, given in ((key, "", program), *(flag.partition(" ") for flag in flags)):
            found.setdefault(name, []).append(given or "on")
    return {name: " ".join(values) for name, values in found.items()}
