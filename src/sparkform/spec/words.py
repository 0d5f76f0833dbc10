"""Read the words of a command, from a list or from one string."""

import re
import shlex

from sparkform.spec.problems import Invalid
from sparkform.spec.typography import (
    QUOTES,
    SPACES,
    as_typed,
    first_suspect,
    is_pasted_value,
    pasted,
)

# Linux passes no longer word to a program.
MAX_LETTERS = 2**17
_FLAG = re.compile(r" *-+[A-Za-z]")
# After a flag comes its value or another flag, and a value may be prose that starts with a dash.
_SURELY_A_FLAG = re.compile(
    r" *(--+[A-Za-z][\w.-]*([= ]|$)|-([a-z][\w.-]*|[A-Z]\w?)(=| *$| -?\d))", re.ASCII
)
_IN_QUOTES = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
# Curly quotes do not join words, and no-break spaces do not part them.
_FALSE_SYNTAX = re.compile(rf"(?<![^\s=])[{QUOTES}](?!\S{{0,200}}[{QUOTES}](\s|$))|[{SPACES}]")


def parse_words(value: object) -> object:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        return value
    if sum(map(len, words)) > MAX_LETTERS:
        fix = "put long text in one of the service's `files`, and name that"
        raise Invalid(f"passes the limit of {MAX_LETTERS} letters", fix)
    words = _split(value) if isinstance(value, str) else words
    for index, word in enumerate(words):
        if not word.isascii() and _is_pasted_flag(word, words[index - 1] if index else None):
            raise Invalid(*pasted(word), at=(index,))
    return words


def _split(text: str) -> tuple[str, ...]:
    """Split as a shell would."""
    try:
        words = tuple(shlex.split(text))
    except ValueError as error:
        raise Invalid(f"cannot be split into words: {error}", "write a list of words") from None
    bare = _IN_QUOTES.sub("\0", text)
    if found := _FALSE_SYNTAX.search(bare):
        raise Invalid(*pasted(found[0]), at=(0,))
    unquoted = set(bare.split())
    for index, word in enumerate(words):
        if is_pasted_value(word, is_quoted=word not in unquoted):
            raise Invalid(*pasted(word), at=(index,))
    return words


def _is_pasted_flag(word: str, previous: str | None) -> bool:
    name, _, value = word.partition("=")
    typed = as_typed(word)
    if not first_suspect(name.partition(" ")[0]):
        return bool(_FLAG.match(name)) and is_pasted_value(value, is_quoted=False)
    if previous is None:
        # The dashes of a pasted list turn it into one string.
        return typed.startswith("-") or typed.isascii()
    may_be_value = _FLAG.match(previous) and "=" not in previous
    return bool((_SURELY_A_FLAG if may_be_value else _FLAG).match(typed))
