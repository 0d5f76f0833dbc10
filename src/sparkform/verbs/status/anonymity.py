"""Replace what tells whose a fleet is. The same name always gets the same stand-in. Pure."""

import re
from collections.abc import Iterable
from ipaddress import ip_address

from sparkform.verbs.status.host import HIDDEN

_NOBODYS = {"root", "sparkform", "localhost", "@local", ""}
# These are also parts of products' names, such as nvidia-smi.
_STOCK_NAMES = {"nvidia", "ubuntu", "spark", "dgx", "user", "admin"}
_PUBLIC = (
    r"(.*\.)?(huggingface\.co|hf\.co|github\.com|(docker|ghcr|nvcr|quay)\.io)|gateway|localhost"
)
_TOKENS = r"\b(hf_|sk-|nvapi-|gh[pousr]_)[\w-]{8,}|(?<=[Bb]earer )[^\s\"']+|(?<=://)[^/@\s]+(?=@)"
_KINDS = {
    "secret": _TOKENS,
    "mail": r"[\w.+-]{1,64}@(?!\d+\.service)[\w-]+(\.[\w-]+)+",
    "mac": r"(?<![\w:])([0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}(?![\w:])",
    "address": r"(?<![\d.])(\d{1,3}\.){3}\d{1,3}(?!\.?\d)"
    r"|(?<![\w:])([0-9a-fA-F]{0,4}:){2,7}[0-9a-fA-F]{0,4}(?![.:]?\w)",
    "site": r"(?<=://)[a-zA-Z][\w.-]*|(?<=@)[a-zA-Z][\w-]*\.[\w.-]*\w"
    r"|\b[\w.-]{1,253}\.(local|lan|internal|home\.arpa|ts\.net)\b",
}


class Anonymiser:
    def __init__(self, hosts: Iterable[str], users: Iterable[str]) -> None:
        self._given: dict[str, dict[str, str]] = {}
        named = {"host": _any_of(hosts), "user": _any_of(users)}
        self._pattern = re.compile("|".join(f"(?P<{k}>{v})" for k, v in (_KINDS | named).items()))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._stand_in, text)

    def _stand_in(self, match: re.Match[str]) -> str:
        kind, found = str(match.lastgroup), match[0]
        if kind == "secret":
            return HIDDEN
        if kind == "address" and not _is_telling(found):
            return found
        if kind == "site" and re.fullmatch(_PUBLIC, found):
            return found
        given = self._given.setdefault(kind := "host" if kind == "site" else kind, {})
        return given.setdefault(found.lower(), f"<{kind}-{len(given) + 1}>")


def _any_of(names: Iterable[str]) -> str:
    def pattern(name: str) -> str:
        if name in _STOCK_NAMES:
            return rf"(?<![\w-]){name}(?![\w-])"
        return rf"(?<![^\W_])(?i:{re.escape(name)})(?![^\W_])"

    longest_first = sorted(set(names) - _NOBODYS, key=len, reverse=True)
    return "|".join(pattern(name) for name in longest_first if not _is_address(name)) or "(?!)"


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def _is_telling(text: str) -> bool:
    return _is_address(text) and not ((one := ip_address(text)).is_loopback or one.is_unspecified)
