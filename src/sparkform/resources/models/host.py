"""Bring a set of files into a store, or hash them again."""

from pathlib import Path

from sparkform.agent.download import File, new_digest
from sparkform.agent.jobs import Job, Progress
from sparkform.agent.records import remember_store, write_manifest
from sparkform.agent.system import write_file
from sparkform.resources.artifacts.host.fetch import Wanted, obtain
from sparkform.resources.models.facts import damage_mark
from sparkform.resources.units.records import outdate, read_records

_CHUNK = 2**22


class FetchFiles(Job[None]):
    store: Path
    folder: Path
    # The whole set, so that a later run asks the same whatever has arrived meanwhile.
    files: list[Wanted]

    def run(self, progress: Progress) -> None:
        remember_store(self.store)
        write_manifest(self.folder, self.label)
        missing = [wanted for wanted in self.files if not self._has(wanted.file)]
        total, done = sum(wanted.file.size for wanted in missing), 0
        for wanted in missing:
            obtain(progress, self.store, wanted, self.folder / wanted.file.name, done, total)
            done += wanted.file.size
            if (mark := self.folder / damage_mark(wanted.file.digest)).exists():
                for unit, record in read_records().items():
                    if record.latest and str(self.folder) in record.latest.uses:
                        outdate(unit, "it may have loaded a damaged file")
                mark.unlink()

    def _has(self, file: File) -> bool:
        path, is_marked = self.folder / file.name, (self.folder / damage_mark(file.digest)).exists()
        is_file = path.is_file() and not path.is_symlink()
        return is_file and path.stat().st_size == file.size and not is_marked


class Rehash(Job[None]):
    """Mark the files that a later run must fetch anew."""

    files: list[tuple[Path, File]]

    def run(self, progress: Progress) -> None:
        done, total = 0, sum(file.size for _, file in self.files)
        for folder, file in self.files:
            digest = new_digest(file)
            with (folder / file.name).open("rb") as content:
                while chunk := content.read(_CHUNK):
                    digest.update(chunk)
                    progress("hashing", done := done + len(chunk), total)
            if digest.hexdigest() != file.digest:
                write_file(folder / damage_mark(file.digest), "")
