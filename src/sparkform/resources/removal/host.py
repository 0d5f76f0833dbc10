"""Delete what sparkform made, and nothing else."""

import shutil
from contextlib import suppress
from pathlib import Path

from sparkform.agent.jobs import is_running
from sparkform.agent.paths import AGENT, BUILDS, HOME, IMAGES, MANIFEST, RUNTIME, SECRETS, STATE
from sparkform.agent.protocol import Request
from sparkform.agent.records import change_host_record, host_record
from sparkform.agent.system import Failure, run
from sparkform.agent.systemd import JOB_PREFIX
from sparkform.resources.guards.host import remove_files
from sparkform.resources.images import host as images
from sparkform.resources.links.host import netplan
from sparkform.resources.packages import host as packages
from sparkform.resources.removal.facts import STORE_SECTIONS
from sparkform.resources.units.host import lifecycle
from sparkform.resources.units.records import read_records
from sparkform.resources.updates import host as updates

# These run dpkg, which must not be ended midway.
UNSTOPPABLE_JOBS = packages.JOB, updates.JOB


class Prune(Request[None]):
    paths: list[str]

    def run(self) -> None:
        for path in map(Path, self.paths):
            if path.parts[0] == IMAGES:
                images.remove(str(path))
            elif path.parent.name == "partial":
                path.unlink(missing_ok=True)
            elif (path / MANIFEST).is_file():
                _remove_folder(path)
            else:
                raise Failure(f"{path} is not sparkform's to delete")


class Destroy(Request[None]):
    models: bool

    def run(self) -> None:
        if busy := [job for job in UNSTOPPABLE_JOBS if is_running(job)]:
            raise Failure(f"the {busy[0]} job is installing packages; rerun once it has ended")
        # A watch that was under way would write its notes after they had been deleted.
        run("systemctl", "stop", f"{JOB_PREFIX}*", "sparkform.watch.*")
        for unit in read_records():
            lifecycle.remove(unit)
        # Docker makes one for each container's port, and leaves it.
        run("systemctl", "stop", "sparkform-*.slice", "sparkform.slice", check=False)
        record = host_record()
        for tag in record.images:
            images.remove(tag)
        netplan.remove_all()
        remove_files(record.files)
        run("systemctl", "reset-failed", "sparkform.watch.*", check=False)
        for user in record.users:
            run("userdel", user, check=False)
        stores = [Path(store) for store in record.stores]
        sections = [s for s in STORE_SECTIONS if self.models or s != "models"]
        for parent in (BUILDS, *(store / section for store in stores for section in sections)):
            for manifest in list(parent.glob(f"*/{MANIFEST}")):
                _remove_folder(manifest.parent)
        for store in stores if self.models else ():
            shutil.rmtree(store / "partial", ignore_errors=True)
        for store in stores:
            _remove_if_empty(*(store / section for section in (*STORE_SECTIONS, "partial")))
        # A store that still holds models stays on record, for a later run to find.
        kept = [str(s) for s in stores if (s / "models").exists() or (s / "partial").exists()]
        shutil.rmtree(STATE, ignore_errors=True)
        if kept:
            with change_host_record() as remaining:
                remaining.stores, remaining.folders = set(kept), record.folders
        shutil.rmtree(SECRETS, ignore_errors=True)
        shutil.rmtree(RUNTIME, ignore_errors=True)
        AGENT.unlink(missing_ok=True)
        _remove_if_empty(*stores, STATE.parent, SECRETS.parent, BUILDS, HOME)
        _remove_if_empty(*map(Path, sorted(record.folders, reverse=True)))


def _remove_folder(folder: Path) -> None:
    # The manifest goes last, so that an interrupted removal can be finished.
    for child in folder.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
        elif child.name != MANIFEST:
            child.unlink()
    shutil.rmtree(folder)


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
