"""The id by which hosts know a fleet folder, in all its clones and for all its inventories."""

import re
import secrets
from pathlib import Path

from sparkform.agent.records import Owner
from sparkform.fleet.checkout import operator
from sparkform.spec import BadInput
from sparkform.spec.problems import Place

ID_FILE = "fleet.id"
_HEADING = "# Hosts know this fleet by the line below. Commit it; give it to no other fleet.\n"


def read_identity(folder: Path) -> Owner | None:
    if not (path := folder / ID_FILE).exists():
        return None
    with path.open("rb") as file:
        lines = file.read(4096).decode("utf-8-sig", "replace").splitlines()
    words = [
        (n, word) for n, line in enumerate(lines, 1) if (word := line.partition("#")[0].strip())
    ]
    if len(words) != 1 or not re.fullmatch(r"[0-9a-f]{32}", words[0][1].lower()):
        is_merge = any(word.startswith("<<<<<<<") for _, word in words)
        cause = "two ids were merged" if is_merge else "does not hold one id of 32 hex digits"
        fix = "keep only the id with which the hosts were converged, from version control"
        raise BadInput.at(Place(str(path), words[0][0] if words else 1), cause, fix)
    return Owner(words[0][1].lower(), f"{operator()} from {folder}")


def ensure_identity(folder: Path) -> bool:
    """Give the folder an id, and tell whether it had none."""
    try:
        with (folder / ID_FILE).open("x") as file:
            file.write(f"{_HEADING}{secrets.token_hex(16)}\n")
    except FileExistsError:
        return False
    return True
