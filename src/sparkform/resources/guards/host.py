"""Add the account that units run as, and write the host-wide files beside them."""

from collections.abc import Collection
from pathlib import Path

from sparkform.agent.paths import USER
from sparkform.agent.protocol import Request
from sparkform.agent.records import change_host_record
from sparkform.agent.system import run, write_file
from sparkform.resources.guards.facts import has_user


class SetGuards(Request[None]):
    files: dict[str, str]
    obsolete: list[str]
    # To enable and restart.
    units: list[str]

    def run(self) -> None:
        add_user()
        with change_host_record() as record:
            record.files.update(self.files)
        for path, text in self.files.items():
            write_file(Path(path), text)
        remove_files(self.obsolete)
        for unit in self.units:
            run("systemctl", "reset-failed", unit, check=False)
            run("systemctl", "enable", unit)
            run("systemctl", "restart", unit)


def add_user() -> None:
    if not has_user():
        with change_host_record() as record:
            record.users.add(USER)
        account = "--system", "--user-group", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"
        run("useradd", *account, USER)


def remove_files(paths: Collection[str]) -> None:
    for path in map(Path, paths):
        if path.suffix == ".timer":
            run("systemctl", "disable", "--now", path.name, check=False)
        path.unlink(missing_ok=True)
    run("systemctl", "daemon-reload")
    for folder in {Path(path).parent for path in paths if Path(path).parent.suffix == ".d"}:
        run("rmdir", "--ignore-fail-on-non-empty", folder, check=False)
        run("systemctl", "try-restart", folder.stem, check=False)
    with change_host_record() as record:
        record.files.difference_update(paths)
