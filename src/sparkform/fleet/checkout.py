"""Ask git which version of a fleet's files this is, and whether it includes an earlier run's."""

import getpass
import re
import shutil
import socket
import subprocess
import time
from dataclasses import replace
from functools import cache
from hashlib import sha256
from pathlib import Path

from sparkform.agent.records import Applied
from sparkform.spec.load import fleet_folder


def git(folder: Path, *words: str) -> str | None:
    """Give its output, or None if it failed or the folder is in no repository."""
    is_checkout = any((one / ".git").exists() for one in (folder, *folder.parents))
    if not is_checkout or not shutil.which("git"):
        return None
    argv = "git", "--literal-pathspecs", "--no-optional-locks", *words
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, errors="replace")
    return None if done.returncode else done.stdout.strip()


def operator() -> str:
    return f"{getpass.getuser()}@{socket.gethostname()}"


def this_run(inventory: Path, run_id: str) -> Applied:
    """Give what a host records if this run changes it."""
    folder, now = fleet_folder(inventory), time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    place = sha256(f"{operator()} {folder}".encode(errors="replace")).hexdigest()[:16]
    made = Applied(run_id, operator(), now, inventory.stem, place)
    head = git(folder, "rev-list", "--timestamp", "--max-count=1", "HEAD", "--")
    # A folder may merely lie inside a repository that has none of its files.
    if not head or not git(folder, "ls-files"):
        return made
    paths = inventory, folder / "deploy.py", *folder.glob("group_data/[!.]*.y*ml")
    names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    blobs = (git(folder, "hash-object", "--", *names) or "").split()
    committed = git(folder, "ls-tree", "HEAD", "--", *names) or ""
    edits = {name: blob for name, blob in zip(names, blobs, strict=False) if blob not in committed}
    seconds, commit = head.split()
    return replace(made, commit=commit, committed=int(seconds), edits=edits)


def lacks_commit(folder: Path, own: Applied, last: Applied) -> bool:
    """Without git on both sides there is nothing to compare."""
    if not own.commit or last.commit in ("", own.commit):
        return False
    if _is_in_history(folder, own.commit, last.commit):
        return False
    return not (_is_shallow(folder) and own.committed >= last.committed)


def lacking_edits(folder: Path, own: Applied, last: Applied) -> list[str]:
    """Give the files that were applied uncommitted, and whose text this checkout has never had."""
    if not own.commit or (own.commit != last.commit and _is_shallow(folder)):
        return []
    absent = (name for name, blob in last.edits.items() if own.edits.get(name) != blob)
    return [name for name in absent if not _was_committed(folder, own.commit, last.edits[name])]


@cache
def _is_in_history(folder: Path, head: str, commit: str) -> bool:
    """The copy that a rebase made of a commit counts as that commit."""
    missing = "rev-list", "--cherry-pick", "--right-only", f"{head}...{commit}", "--"
    return _is_an_id(commit) and git(folder, *missing) == ""


@cache
def _was_committed(folder: Path, head: str, blob: str) -> bool:
    search = "log", "-m", "--max-count=1", "--format=%H", f"--find-object={blob}", head, "--"
    return _is_an_id(blob) and bool(git(folder, *search))


@cache
def _is_shallow(folder: Path) -> bool:
    """Such a clone has no history to search, so only its commit's date can show that it is old."""
    return git(folder, "rev-parse", "--is-shallow-repository") == "true"


def _is_an_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40,64}", text))
