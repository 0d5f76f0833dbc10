"""The characters that pages and word processors put in place of those that were typed."""

import re
import unicodedata

QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2033\xab\xbb\uff02\uff07"
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe58\ufe63\uff0d"
SPACES = "\xa0\u2002\u2003\u2007\u2009\u200a\u202f\u3000"
INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\ufeff"
INVISIBLE += "\u2060\u2061\u2062\u2063\u2066\u2067\u2068\u2069"
_SUSPECT = re.compile(f"[{QUOTES}{DASHES}{SPACES}{INVISIBLE}]")
_TYPED = str.maketrans(DASHES + SPACES, "-" * len(DASHES) + " " * len(SPACES), QUOTES + INVISIBLE)
_NUMBER = re.compile(r"-?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_CURLY_WORD = re.compile(f"[{QUOTES}][!-~]+[{QUOTES}]")
_CURLY_JSON = re.compile(rf"\s*(\[\s*)?\{{\s*[{QUOTES}][\w.-]+[{QUOTES}]\s*:")


def first_suspect(text: str) -> str | None:
    """Name the first such character, as in "en dash (U+2013)"."""
    if not (match := _SUSPECT.search(text)):
        return None
    name = "curly quote" if match[0] in QUOTES else unicodedata.name(match[0]).lower()
    return f"{name} (U+{ord(match[0]):04X})"


def as_typed(text: str) -> str:
    """Give it with plain dashes and spaces, and with no curly quotes or invisible characters."""
    return text.translate(_TYPED)


def is_pasted_value(text: str, is_quoted: bool) -> bool:
    """Whether it is a number, one plain word or JSON that a page has altered. Prose never is."""
    if text.isascii():
        return False
    visible = re.sub(f"[{INVISIBLE}]", "", text)
    if re.fullmatch(r"[!-~]+", visible) or _CURLY_JSON.match(visible):
        return True
    if is_quoted and visible.startswith(tuple(QUOTES)):
        return False
    return bool(_NUMBER.fullmatch(as_typed(text).strip()) or _CURLY_WORD.fullmatch(visible))


def pasted(text: str) -> tuple[str, str]:
    """Give the cause and the fix. They never show the text, which may hold a secret."""
    cause = f"has a pasted {first_suspect(text)}, which a program takes for part of the word"
    return cause, "retype it with plain quotes, hyphens and spaces"
