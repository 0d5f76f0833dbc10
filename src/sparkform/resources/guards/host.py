"""Write the host-wide files that stand beside the units."""

from collections.abc import Collection
from pathlib import Path

from sparkform.agent.manifests import remove_if_empty
from sparkform.agent.protocol import Request
from sparkform.agent.records import change_host_record, host_record
from sparkform.agent.system import run, write_file
from sparkform.resources.machine.packages.host import borrow
from sparkform.resources.units.host.ledger import read_volumes, write_volumes
from sparkform.resources.units.host.needs import add_user
from sparkform.resources.units.records import read_records, write_record


class SetGuards(Request[None]):
    files: dict[str, str]
    # To enable and restart.
    units: list[str]

    def run(self) -> None:
        add_user()
        borrow(*units_changed_by(self.files))
        with change_host_record() as record:
            record.files.update(self.files)
        for path, text in self.files.items():
            write_file(Path(path), text)
        run("systemctl", "daemon-reload")
        for unit in self.units:
            run("systemctl", "reset-failed", unit, check=False)
            run("systemctl", "enable", unit)
            run("systemctl", "restart", unit)


class MendRecords(Request[None]):
    """Write both copies of each record from the one that is whole."""

    def run(self) -> None:
        with change_host_record():
            for unit, record in read_records().items():
                write_record(unit, record)
            if volumes := read_volumes():
                write_volumes(volumes)


def remove_files(paths: Collection[str]) -> None:
    """Remove them, and leave each unit that they changed as it was found."""
    for path in map(Path, paths):
        if path.suffix == ".timer":
            run("systemctl", "disable", "--now", path.name, check=False)
        path.unlink(missing_ok=True)
    run("systemctl", "daemon-reload")
    for unit, found in host_record().borrowed.items():
        for verb, was_on in (("disable", found.is_enabled), ("stop", found.is_active)):
            if not was_on:
                run("systemctl", verb, unit, check=False)
    for unit, folder in units_changed_by(paths).items():
        remove_if_empty([folder])
        run("systemctl", "try-restart", unit, check=False)


def units_changed_by(paths: Collection[str]) -> dict[str, Path]:
    """Give each service that one of the files is a drop-in of, with that file's folder."""
    folders = (Path(path).parent for path in paths)
    return {folder.stem: folder for folder in folders if folder.name.endswith(".service.d")}
