"""Refuse a secret's file that git would commit with the fleet."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from sparkform.fleet.checkout import git
from sparkform.spec import Fleet, Problem
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Invalid
from sparkform.spec.secret import secrets_in


def unignored_secrets(fleet: Fleet) -> Iterator[Problem]:
    """Files outside the fleet's folder are not committed with it."""
    folder = fleet_folder(fleet.inventory).resolve()
    files = {one.file.path.resolve(): at for at, one in secrets_in(fleet.hosts) if one.file}
    for path, at in files.items():
        if not path.is_file() or not path.is_relative_to(folder):
            continue
        if state := _state_in_git(folder, name := path.relative_to(folder).as_posix()):
            fix = f"add the line `/{name}` to .gitignore, or a line for its folder"
            if state == "tracked":
                fix += f"; run `git rm --cached {shlex.quote(name)}`; if it was pushed, change it"
            error = Invalid(f"git would commit {name}, which is a secret", fix)
            yield fleet.problem(error, "hosts", *at)


def _state_in_git(folder: Path, name: str) -> str | None:
    listed = git(folder, "ls-files", "-t", "--cached", "--others", "--exclude-standard", "--", name)
    attribute = listed and git(folder, "check-attr", "filter", "--", name)
    # A filter such as git-crypt's encrypts what is committed.
    if not listed or "crypt" in (attribute or "").rpartition(": ")[2]:
        return None
    return "new" if listed.startswith("?") else "tracked"
