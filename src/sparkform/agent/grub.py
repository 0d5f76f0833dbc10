"""Read which kernels GRUB will boot."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass
class MenuEntry:
    """An entry of the menu, or a submenu."""

    # Its title, and its id.
    names: list[str]
    kernel: str = ""
    arguments: list[str] = field(default_factory=list)
    children: list["MenuEntry"] = field(default_factory=list)


def coming_boots(config: str, environment: str) -> list[MenuEntry]:
    """Give the entry that `grub-reboot` chose for one boot, if any, and then the default.

    `config` is grub.cfg as update-grub writes it, and `environment` is grubenv.
    """
    saved = dict(re.findall(r"(?m)^(\w+)=(.+)$", environment))
    settings = re.findall(r'(?m)^\s*set default="?(.*?)"?\s*$', config)
    default = next((one for one in reversed(settings) if "next_entry" not in one), "0")
    default = saved.get("saved_entry", "0") if "saved_entry" in default else default
    menu = _menu(iter(config.splitlines()))
    chosen = (_choose(menu, path) for path in (saved.get("next_entry"), default) if path)
    return [entry for entry in chosen if entry and entry.kernel]


def _menu(lines: Iterator[str]) -> list[MenuEntry]:
    """Read entries up to the brace that ends their submenu."""
    entries = []
    for line in map(str.strip, lines):
        if line == "}":
            break
        if line.endswith("{"):
            entry = MenuEntry(_names(line))
            if line.startswith("submenu"):
                entry.children = _menu(lines)
            else:
                _read_body(entry, lines)
            if not line.startswith("function"):
                entries.append(entry)
    return entries


def _names(heading: str) -> list[str]:
    try:
        words = shlex.split(heading)
    except ValueError:
        return []
    return words[1:2] + [b for a, b in pairwise(words) if a in ("--id", "$menuentry_id_option")]


def _read_body(entry: MenuEntry, lines: Iterator[str]) -> None:
    for line in map(str.strip, lines):
        if line == "}":
            return
        if found := re.match(r"linux\s+\S*vmlinuz-(\S+)(.*)", line):
            entry.kernel, entry.arguments = found[1], found[2].split()


def _choose(menu: list[MenuEntry], path: str) -> MenuEntry | None:
    """GRUB takes the first entry in place of one that is not there."""
    name, _, rest = path.partition(">")
    named = (entry for i, entry in enumerate(menu) if name in (str(i), *entry.names))
    entry = next(named, menu[0] if menu else None)
    return _choose(entry.children, rest) if entry and entry.children else entry
