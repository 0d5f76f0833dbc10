"""A fleet folder in git, and the clones of it that other operators have."""

import os
import subprocess
from contextlib import contextmanager

from sparkform.spec.key import hash_of


def git(folder, *words, **env):
    argv = "git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *words
    options = {"capture_output": True, "text": True, "env": os.environ | env}
    return subprocess.run(argv, cwd=folder, check=True, **options).stdout.strip()


def commit(folder, date=None):
    """Commit the fleet's files, and none of the logs and caches that a rig keeps beside them."""
    git(folder, "init", "-q", "-b", "main")
    names = "inventories", "group_data", "fleet.id", "inventory.py", "deploy.py"
    git(folder, "add", *(name for name in names if (folder / name).exists()))
    dated = {"GIT_COMMITTER_DATE": f"{date}T12:00:00Z"} if date else {}
    git(folder, "commit", "-q", "--allow-empty", "-m", "Change the fleet", **dated)
    return git(folder, "rev-parse", "HEAD")


def clone(folder, name, *options):
    git(folder, "clone", "-q", *options, folder.as_uri(), name)
    return folder / name


@contextmanager
def working_in(rig, folder):
    """Have a rig write its inventory, and run its commands, in another checkout."""
    before = rig.folder, rig.inventory
    rig.folder, rig.inventory = folder, folder / rig.inventory.relative_to(rig.folder)
    try:
        yield
    finally:
        rig.folder, rig.inventory = before


def hashed(**keys):
    return {name: {"sha256": hash_of(key)} for name, key in keys.items()}
