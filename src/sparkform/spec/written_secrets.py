"""Refuse a secret that is written in the YAML, where no key asks for one."""

import re
from collections.abc import Iterator
from itertools import pairwise

from sparkform.spec.app import Container
from sparkform.spec.problems import Invalid, KeyPath
from sparkform.spec.secret_signs import LOOK, holds_secret, is_secret
from sparkform.spec.service import Service

_CAUSE = "a secret must not be written in the YAML"


def written_secrets(workload: Service | Container) -> Iterator[Invalid]:
    for name, value in workload.env.items():
        if isinstance(value, str) and is_secret(name, value):
            yield Invalid(_CAUSE, "write {env: NAME} or {file: PATH}", at=("env", name))
    fix = "give it to the program as {env: NAME} under `env`: any user can read a command"
    for index in _secret_words(workload.command, has_prose=False):
        yield Invalid(_CAUSE, fix, at=("command", index))
    args = workload.args if isinstance(workload, Service) else ()
    # An engine whose flags are known refuses that one by itself, and names `api_key`.
    if workload.command or not any(word.startswith("--api-key") for word in args):
        for index in _secret_words(args, has_prose=True):
            yield Invalid(_CAUSE, fix, at=("args", index))


def _secret_words(words: tuple[str, ...], has_prose: bool) -> Iterator[int]:
    for index, (before, word) in enumerate(pairwise(("", *words))):
        is_value = re.fullmatch(r"--[\w-]+", before) and not word.startswith("-")
        if has_prose and " " in word and not word.startswith("{"):
            # A prompt may well speak of a key or a password.
            is_found = bool(LOOK.search(word))
        else:
            is_found = is_secret(before, word) if is_value else holds_secret(word)
        if is_found:
            yield index


def secrets_in_vars(value: object, at: KeyPath = ("vars",), name: str = "") -> Iterator[Invalid]:
    """Besides being committed, they are printed by pyinfra's `debug-inventory`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from secrets_in_vars(inner, (*at, key), key)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from secrets_in_vars(inner, (*at, index), name)
    elif isinstance(value, str) and is_secret(name, value):
        fix = "have your deploy read it from a variable or a file; if it is no secret, rename it"
        yield Invalid(_CAUSE, fix, at=at)
