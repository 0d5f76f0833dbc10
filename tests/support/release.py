"""The releases that later code must stay true to: their source, and what they wrote and offered."""

import json
import subprocess
from pathlib import Path

import pytest

COMMIT = "7d9965f45819238f2bef66c4e0f7ff7e806eebb9"
RELEASE = COMMIT[:7]
LAST = "9bb49a0c9b9ec0b59edca8373f13858c1eb82e6a"
ROOT = Path(__file__).parents[2]
# The release's own output. It is never captured again from later code.
STORED = ROOT / "tests/unit/release" / RELEASE


def stored(name):
    return json.loads((STORED / name).read_text())


def _git(commit):
    git = "git", "-C", ROOT
    found = subprocess.run([*git, "cat-file", "-t", commit], capture_output=True, text=True)
    if found.returncode:
        pytest.skip(f"this clone lacks {commit[:7]}; is it shallow? {found.stderr.strip()}")
    return git


def file_of(commit, path):
    return subprocess.check_output([*_git(commit), "show", f"{commit}:{path}"], text=True)


def unpack(folder, commit):
    """Gives the PYTHONPATH under which `python -m sparkform` is the release."""
    # src/sparkform/roles is a link to roles.
    archive = subprocess.check_output([*_git(commit), "archive", commit, "src", "roles"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def shape(value):
    """A report's field names, without its values. A list's items merge into one."""
    return _merged([value])


def _merged(values):
    if maps := [value for value in values if isinstance(value, dict)]:
        keys = dict.fromkeys(key for one in maps for key in one)
        return {key: _merged([one[key] for one in maps if key in one]) for key in keys}
    if lists := [value for value in values if isinstance(value, list)]:
        item = _merged([item for one in lists for item in one])
        return [] if item is None else [item]
    return None


def lost(released, now, at=""):
    """Where `now` lacks or changes something of `released`. It may add fields."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            if key in now:
                yield from lost(value, now[key], f"{at}/{key}")
            else:
                yield f"{at}/{key} is gone"
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for index, pair in enumerate(zip(released, now, strict=True)):
            yield from lost(*pair, f"{at}/{index}")
    elif released != now:
        yield f"{at} was {released!r}, and is {now!r}"
