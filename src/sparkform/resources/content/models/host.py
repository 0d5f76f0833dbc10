"""Bring a set of files into a store, or hash them again."""

import os
from pathlib import Path

from sparkform.agent.download import File, new_digest
from sparkform.agent.jobs import Job, Progress
from sparkform.agent.manifests import Manifest, add_to_manifest, listed
from sparkform.agent.paths import MARKS
from sparkform.agent.records import remember_store
from sparkform.agent.system import write_file
from sparkform.resources.content.artifacts.host.fetch import Wanted, obtain
from sparkform.resources.content.models.facts import aside_name, damage_mark
from sparkform.resources.units.host.starts import outdate_users_of

_CHUNK = 2**22
_ARRIVED = ".sparkform-arrived"


class FetchFiles(Job[list[str]]):
    """Give a line for each file that had to make way."""

    store: Path
    folder: Path
    # The whole set, so that a later run asks the same whatever has arrived meanwhile.
    files: list[Wanted]

    def run(self, progress: Progress) -> list[str]:
        remember_store(self.store)
        _list(self.folder, self.label)
        missing = [wanted for wanted in self.files if not self._has(wanted.file)]
        total, done = sum(wanted.file.size for wanted in missing), 0
        moved = []
        for wanted in missing:
            target = self.folder / wanted.file.name
            # What is there serves until the right file has come.
            obtain(progress, self.store, wanted, arrived := target.with_name(_ARRIVED), done, total)
            if os.path.lexists(target):
                aside = aside_name(target.name, [path.name for path in target.parent.iterdir()])
                write_file(self.folder / damage_mark(wanted.file.digest), "")
                kept = target.rename(target.with_name(aside))
                moved.append(f"{target.name} was not the lock's file, and is kept as {kept}")
            arrived.rename(target)
            _list(self.folder, self.label, wanted.file)
            done += wanted.file.size
            if (mark := self.folder / damage_mark(wanted.file.digest)).exists():
                outdate_users_of(self.folder)
                mark.unlink()
        return moved

    def _has(self, file: File) -> bool:
        path, is_marked = self.folder / file.name, (self.folder / damage_mark(file.digest)).exists()
        is_file = path.is_file() and not path.is_symlink()
        return is_file and path.stat().st_size == file.size and not is_marked


class Rehash(Job[None]):
    """List the files that are whole, and mark those that a later run must fetch anew."""

    # Each with its folder and that folder's label.
    files: list[tuple[Path, str, File]]

    def run(self, progress: Progress) -> None:
        done, total = 0, sum(file.size for *_, file in self.files)
        for folder, label, file in self.files:
            digest = new_digest(file)
            with (folder / file.name).open("rb") as content:
                while chunk := content.read(_CHUNK):
                    digest.update(chunk)
                    progress("hashing", done := done + len(chunk), total)
            if digest.hexdigest() != file.digest:
                write_file(folder / damage_mark(file.digest), "")
            else:
                _list(folder, label, file)


def _list(folder: Path, label: str, *files: File) -> None:
    entries = {file.name: listed(folder / file.name, file.digest) for file in files}
    add_to_manifest(folder, Manifest(label, folder.name, scratch=MARKS), entries)
