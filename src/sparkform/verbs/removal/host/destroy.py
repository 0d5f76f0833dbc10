"""Take sparkform off a host: first what runs, and after the files, what remembers them."""

import shutil
from pathlib import Path

from sparkform.agent import paths
from sparkform.agent.jobs import is_running
from sparkform.agent.manifests import remove_if_empty
from sparkform.agent.protocol import Request
from sparkform.agent.records import change_host_record, copies_of, delete_state, host_record
from sparkform.agent.system import Failure, read_text, run
from sparkform.agent.systemd import JOB_PREFIX, is_up
from sparkform.agent.unit_text import HEADING
from sparkform.resources.content.models.facts import STORE_SECTIONS
from sparkform.resources.firewall.host.heads import guard_workers
from sparkform.resources.gateway.host.routes import remove_gateway
from sparkform.resources.gateway.keys.records import KEY_RECORD
from sparkform.resources.gateway.records import IDENTITY
from sparkform.resources.guards.host import remove_files, units_changed_by
from sparkform.resources.machine.links.host import netplan
from sparkform.resources.machine.packages import host as packages
from sparkform.resources.machine.system.host.changes import undo_all
from sparkform.resources.units.host import lifecycle
from sparkform.resources.units.host.ledger import LEDGER
from sparkform.resources.units.host.needs import has_user
from sparkform.resources.units.records import read_records
from sparkform.resources.workloads.host import network
from sparkform.resources.workloads.jobs.records import RUNS
from sparkform.verbs.bench.host.results import RESULTS
from sparkform.verbs.removal.host.delete import what_stays
from sparkform.verbs.updates import host as updates

# These run dpkg, which must not be ended midway.
UNSTOPPABLE_JOBS = packages.JOB, updates.JOB


class StopEverything(Request[list[str]]):
    """Give a line for whatever could not be put back as it was found."""

    # Those that sparkform may have written, whatever its record says.
    guard_files: list[str]

    def run(self) -> list[str]:
        if busy := [job for job in UNSTOPPABLE_JOBS if is_running(job)]:
            raise Failure(f"the {busy[0]} job is installing packages; rerun once it has ended")
        # A watch that was under way would write its notes after they had been deleted.
        run("systemctl", "stop", f"{JOB_PREFIX}*", "sparkform.watch.*", "sparkform.door.*")
        # Last the gateway, whose stop waits for the requests that the others have.
        for unit in sorted(records := read_records(), key=lambda unit: unit == paths.GATEWAY_UNIT):
            lifecycle.stop(unit)
            if is_up(unit):
                raise Failure(f"{unit} could not be stopped")
            lifecycle.remove(unit)
        if paths.GATEWAY_UNIT in records or IDENTITY.exists():
            remove_gateway()
        # Docker makes one for each container's port, and leaves it.
        run("systemctl", "stop", "sparkform-*.slice", "sparkform.slice", check=False)
        network.take_down()
        guard_workers()
        netplan.remove_all()
        left = undo_all()
        record = host_record()
        written = {path for path in self.guard_files if read_text(Path(path)).startswith(HEADING)}
        remove_files(record.files | written)
        run("systemctl", "reset-failed", "sparkform.watch.*", check=False)
        for user in record.users:
            run("userdel", user, check=False)
        changed = set(units_changed_by(written))
        left += [
            f"{unit} runs on with its own defaults, since no record says whether it ran before; "
            f"`sudo systemctl disable --now {unit}` turns it off"
            for unit in sorted(changed - record.borrowed.keys())
            if is_up(unit)
        ]
        stays = f"the user {paths.USER} stays; `sudo userdel` removes it"
        return left + ([stays] if has_user() else [])


class Uninstall(Request[list[str]]):
    """Give a line for each folder that holds more than sparkform's own files."""

    stores: list[Path]
    # Whether the models have gone too.
    models: bool

    def run(self) -> list[str]:
        record = host_record()
        sections = *STORE_SECTIONS, "partial", paths.VOLUMES
        remove_if_empty(store / name for store in self.stores for name in sections)
        with_data = {store for store in self.stores if (store / paths.VOLUMES).exists()}
        for state in (paths.HOST_RECORD, KEY_RECORD, RESULTS, RUNS):
            delete_state(state)
        # A store that still holds models or data stays on record, for a later run to find.
        held = (s for s in self.stores if (s / "models").exists() or (s / "partial").exists())
        if kept := set(map(str, with_data.union(() if self.models else held))):
            with change_host_record() as remaining:
                remaining.stores, remaining.folders = kept, record.folders
        # So that nothing stays in /opt.
        for state in (paths.HOST_RECORD, LEDGER):
            copies_of(state)[1].unlink(missing_ok=True)
        for scratch in (paths.RUNTIME, paths.CUDA_CACHES):
            shutil.rmtree(scratch, ignore_errors=True)
        paths.AGENT.unlink(missing_ok=True)
        tops = [*self.stores, paths.STATE.parent, paths.SECRETS.parent, paths.HOME]
        inner = [*copies_of(paths.RECORDS), *copies_of(paths.STATE), paths.SECRETS, paths.BUILDS]
        remove_if_empty([*inner, *tops, *map(Path, sorted(record.folders, reverse=True))])
        emptied = dict.fromkeys(
            t for t in (tops if self.models else tops[-2:]) if t not in with_data
        )
        return list(filter(None, map(what_stays, emptied)))
