"""Refuse what another tool would fill in, such as `${NAME}`, and sparkform would pass as text."""

import re
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches

from sparkform.spec.document import Element
from sparkform.spec.problems import Invalid, Problem
from sparkform.spec.secret_signs import names_secret

# `{literal: TEXT}` is that text, whatever it looks like.
LITERAL = "literal"
_NAME, _CAPITALS = r"([A-Za-z_]\w{0,99})", r"([A-Z_][A-Z0-9_]{1,99})"
# Compose and shells, GitHub Actions, and Kubernetes.
_ANYWHERE = re.compile(
    rf"\$\{{(?:env:)?{_NAME}[^{{}}]{{0,200}}\}}|\$\{{\{{ *(?:\w+\.)?{_NAME} *\}}\}}"
    rf"|\$\({_CAPITALS}\)",
    re.ASCII,
)
# Prose may speak of $HOME, and a password's hash has a `$` between its parts.
_IN_A_WORD = re.compile(rf"(?<![A-Za-z0-9])\${_CAPITALS}\b", re.ASCII)
# cmd, PowerShell, LiteLLM, Ansible, sparkform's own form in quotes, and a shell's command.
_WHOLE = re.compile(
    rf"%{_CAPITALS}%|\$env:{_NAME}|os\.environ/{_NAME}|\{{\{{ *{_NAME} *\}}\}}"
    rf"|\{{ *env *: *{_NAME} *\}}|\{{\{{ *lookup\(.env., *.{_NAME}.\) *\}}\}}|\$\([a-z][^()]*\)",
    re.ASCII,
)
_SHELL = re.compile(r"(^|[\s/])(ba|da|a|z)?sh( +-[a-z]+)* +-[a-z]*c\s")
# What `engine: container` fills in: always, and for each rank of a group.
OF_A_SERVER = "model", "host", "port", "draft", "api_key_file"
OF_A_RANK = "rank", "ranks", "head", "group_port", "rank_address"
_PLACEHOLDERS = {"apps": ("gateway",), "jobs": ("gateway",), "services": (*OF_A_SERVER, *OF_A_RANK)}
_AS_TEXT = "If the text itself is meant, write {literal: 'TEXT'}"


def as_written(
    node: Element, refuse: Callable[[Problem], None], path: tuple[str, ...] = ()
) -> Element:
    """Give the document with each `{literal: TEXT}` as its text."""
    if isinstance(node.value, str):
        if fault := objection(node.value, path):
            refuse(Problem(node.place, fault.cause, f"{fault.fix}. {_AS_TEXT}"))
        return node
    if isinstance(node.value, list):
        items, words = [], ""
        for item in node.value:
            # A shell that the command starts fills in its script's variables.
            is_script = path[-1:] == ("command",) and _SHELL.search(words[-40:])
            is_text = isinstance(item.value, str)
            items.append(item if is_script and is_text else as_written(item, refuse, path))
            words = f"{words[-40:]}{item.value} " if is_text else ""
        return replace(node, value=items)
    # What an owner's own variables should hold is not known here.
    if node.value is None or path[-1:] == ("vars",):
        return node
    if word := _unquoted_placeholder(node.value, path):
        refuse(Problem(node.place, "YAML reads these braces as a mapping", f'write "{word}"'))
        return replace(node, value=word)
    inner = node.value.get(LITERAL) if len(node.value) == 1 else None
    # A service, a model or a file may have that name too.
    if inner and isinstance(inner.value, str) and re.search(r"[$%{]|^os\.environ/", inner.value):
        return replace(inner, place=node.place)
    entries = {key: as_written(child, refuse, (*path, key)) for key, child in node.value.items()}
    return replace(node, value=entries)


def objection(text: str, path: tuple[str, ...]) -> Invalid | None:
    """`path` is the keys above the text. Only a name is shown, since the rest may be a secret."""
    if path[-1:] == ("command",) and (shell := _SHELL.search(text)):
        text = text[: shell.end()]
    is_word = not re.search(r"\s|^\$\w+\$|^[^:$]+:\$\w+\$", text)
    is_line = path[-1:] in (("args",), ("command",)) and not re.search(r"""["']""", text)
    is_line = is_line and bool(re.search(r"(^| )--?[a-z]", text))
    found = _WHOLE.fullmatch(text) or _ANYWHERE.search(text)
    if not (found := found or (_IN_A_WORD.search(text) if is_word or is_line else None)):
        return _misspelt_placeholder(text, path)
    name = next(filter(None, found.groups()), "NAME")
    cause = f"sparkform fills in no variables, so the reference to {name} would be passed as text"
    return Invalid(cause, _fix(name, found[0] == text, path))


def _fix(name: str, is_whole: bool, path: tuple[str, ...]) -> str:
    *_, section, key = "", "", *path
    if section in ("env", "keys") or key in ("env", "proxy") or names_secret(key):
        if is_whole:
            return f"write {{env: {name}}}, which reads that variable on the controller"
        return "put the whole value in a variable on the controller, and write {env: NAME}"
    if name == "HOME":
        return "write the path out; the keys that take a path also know `~`"
    return f"write the value out; only a secret or a value under `env` can be {{env: {name}}}"


def _section(path: tuple[str, ...]) -> str:
    return next((key for key in path if key in _PLACEHOLDERS), "")


def _unquoted_placeholder(entries: dict[str, Element], path: tuple[str, ...]) -> str | None:
    if len(entries) != 1 or not (path[-1:] in (("command",), ("args",)) or path[-2:-1] == ("env",)):
        return None
    ((name, child),) = entries.items()
    return (
        f"{{{name}}}" if child.is_bare and name in _PLACEHOLDERS.get(_section(path), ()) else None
    )


def _misspelt_placeholder(text: str, path: tuple[str, ...]) -> Invalid | None:
    section = _section(path)
    is_filled = path[-1:] == ("command",) or (section != "services" and path[-2:-1] == ("env",))
    known = _PLACEHOLDERS.get(section, ()) if is_filled else ()
    for word in re.findall(r"(?<!\{)\{( ?[\w.-]{3,20} ?)\}", text) if known else ():
        folded = word.strip().lower()
        close = get_close_matches(folded, known, n=1, cutoff=0.75)
        close += [one for one in known if re.match(rf"{one}[_.-]", folded)]
        if close and word not in known:
            return Invalid(f"nothing takes the place of `{{{word}}}`", f"write `{{{close[0]}}}`")
    return None
