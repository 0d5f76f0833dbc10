"""Delete the listed files of builds, models and caches, and images."""

import re
import shutil
from pathlib import Path

from sparkform.agent.conversion.manifests import converted_manifest
from sparkform.agent.jobs import Job, Progress
from sparkform.agent.manifests import contents, delete_listed
from sparkform.agent.paths import IMAGES, VOLUMES
from sparkform.agent.system import Failure
from sparkform.resources.content.images import host as images
from sparkform.resources.units.host.ledger import forget_volumes
from sparkform.resources.workloads.apps.facts import spare_data
from sparkform.verbs.removal.facts import PARTIAL

_MOST_NAMED = 3


class Delete(Job[list[str]]):
    """Give a line for each folder that holds more than sparkform's own files."""

    paths: list[str]

    def run(self, progress: Progress) -> list[str]:
        left: list[str] = []
        for path in map(Path, self.paths):
            progress(f"deleting {path.name}")
            if path.parts[0] == IMAGES:
                images.remove(str(path))
            elif path.parent.name == "partial" and re.fullmatch(PARTIAL, path.name):
                path.unlink(missing_ok=True)
            elif path.match(f"sparkform/{VOLUMES}/*/*"):
                _delete_spare(path)
            elif path.exists():
                _delete_folder(path)
                if path.parent.name == VOLUMES:
                    forget_volumes(path)
                left += filter(None, [what_stays(path)])
        return left


def what_stays(folder: Path) -> str | None:
    names = sorted(str(path.relative_to(folder)) for path in contents(folder))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    shown = f"{', '.join(names[:_MOST_NAMED])}{more}"
    return f"left in {folder}, since nothing shows it to be sparkform's: {shown}" if names else None


def _delete_spare(folder: Path) -> None:
    """The host judges it again, since an app may have started on it after the plan was made."""
    if folder in dict(spare_data([folder.parents[2]])):
        shutil.rmtree(folder)
    elif folder.exists():
        raise Failure(f"{folder} is in use again, and stays")


def _delete_folder(folder: Path) -> None:
    manifest = None if folder.is_symlink() else converted_manifest(folder)
    if not manifest or manifest.folder != folder.name:
        raise Failure(f"{folder} is not sparkform's to delete")
    delete_listed(folder, manifest)
