"""Try, keep, restore and remove one unit."""

import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sparkform.agent.jobs import Progress
from sparkform.agent.manifests import remove_if_empty
from sparkform.agent.paths import SECRETS, STARTS, TRIAL_UNITS, UNITS
from sparkform.agent.system import Failure, read_text, run, tail, write_file
from sparkform.agent.systemd import STARTING, is_up, unit_state
from sparkform.resources.units.host import data
from sparkform.resources.units.host.ledger import pin_volumes
from sparkform.resources.units.host.needs import add_user, lack_of_files, mend_files
from sparkform.resources.units.host.prestart import WAITS
from sparkform.resources.units.host.probe import probe_of
from sparkform.resources.units.host.smoke import SmokeTest
from sparkform.resources.units.host.starts import APART, RESTING, read_start, write_start
from sparkform.resources.units.records import Record, Version, record_of, write_record

# At boot a unit waits for its peers without limit; in a switch they are known to be up.
PEER_SECONDS = 90
# A unit that has crashed before must also stay up this long.
SOAK_SECONDS = 30
_SECRET = r"(api-key|(env|file)-\w+)\.\d+|\.sparkform-\w+"


def reload() -> None:
    run("systemctl", "daemon-reload")


def stop(unit: str) -> None:
    # Its memory is about to be given to another, so one failed call must not leave it running.
    if run("systemctl", "stop", unit, check=False).returncode:
        run("systemctl", "stop", unit, check=False)


def resume(*units: str) -> None:
    """Have systemd start them, and do not wait."""
    if units:
        run("systemctl", "start", "--no-block", *units)


def is_running(version: Version) -> bool:
    """Whether this very version is seen to be up, or on its way up."""
    try:
        state = unit_state(version.unit)
        start = read_start(version.unit)
    except (Failure, OSError):
        return False
    is_same = (start.revision, start.invocation) == (version.revision, state["InvocationID"])
    is_alive = state["SubState"] in ("running", *STARTING) and start.stage != RESTING
    return is_same and is_alive and not start.is_apart


def stage(version: Version, secrets: dict[str, str]) -> None:
    """Lay out what a version needs. The version that is running is not disturbed."""
    add_user()
    write_record(version.unit, replace(record_of(version.unit), trial=version))
    SECRETS.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in secrets.keys() & version.secrets.values():
        write_file(Path(path), secrets[path], 0o600)
    _check_files(version)


def load_trial(version: Version, is_apart: bool = False) -> None:
    write_file(TRIAL_UNITS / version.unit, version.text + (APART if is_apart else ""))
    reload()


def soak(version: Version, progress: Progress) -> None:
    invocation, deadline = unit_state(version.unit)["InvocationID"], time.monotonic() + SOAK_SECONDS
    while time.monotonic() < deadline:
        progress(f"{version.service}: it crashed before, so checking that it stays up")
        time.sleep(0.5)
        state = unit_state(version.unit)
        if (state["SubState"], state["InvocationID"]) != ("running", invocation):
            raise Failure("it answered, and then died", log_of(invocation))


def start(version: Version, progress: Callable[[str], None]) -> None:
    """Return once it has answered."""
    follow(starting(version), progress)


def follow(steps: Iterable[str], progress: Callable[[str], None]) -> None:
    for doing in steps:
        progress(doing)
        time.sleep(0.05)


def starting(version: Version) -> Iterator[str]:
    """Start it, and say what it is doing each time that this is asked, until it has answered."""
    unit = version.unit
    earlier = None if is_running(version) else read_start(unit).invocation
    run("systemctl", "reset-failed", unit, check=False)
    starter = subprocess.Popen(["systemctl", "start", unit], stderr=subprocess.DEVNULL)
    alone_since = time.monotonic()
    while starter.poll() is None:
        noted = read_start(unit)
        stage = noted.stage if noted.invocation != earlier else "turn"
        awaited = None if stage in ("loading", "ready") else WAITS.get(stage, "its turn")
        if stage not in ("peers", "link", "after"):
            alone_since = time.monotonic()
        elif time.monotonic() - alone_since > PEER_SECONDS:
            starter.kill()
            starter.wait()
            raise Failure(f"it was still waiting for {awaited} after {PEER_SECONDS} s")
        yield f"{version.service}: {f'waiting for {awaited}' if awaited else 'loading'}"
    # The gate's note outlasts systemd's own, which a restart replaces.
    noted_id = read_start(unit).invocation
    if starter.returncode:
        invocation = unit_state(unit)["InvocationID"] if noted_id == earlier else noted_id
        raise Failure("it did not answer", log_of(invocation))
    # A full /run may have taken no note.
    if noted_id == earlier and unit_state(unit)["InvocationID"] == earlier:
        raise Failure("the version before it could not be stopped")


def repair(version: Version, smoke_test: SmokeTest | None) -> None:
    """Change the files of a unit that runs as it should.

    A new probe and new questions must pass on it first.
    """
    current = record_of(version.unit).current
    if not (current and current.is_probed_like(version)):
        if lack := probe_of(version).run():
            raise Failure(f"it runs, but has not {lack}")
        if smoke_test and (cause := smoke_test.take(version).objection):
            raise Failure(cause)
    if version.data and is_up(version.unit):
        data.let_stand(version)
    # From here on it counts as this version, whose changed defaults wait for its next start.
    write_start(version.unit, replace(read_start(version.unit), revision=version.revision))
    keep(version)
    _check_files(version)


def keep(version: Version) -> None:
    """Make a version that answered the one that boots. The caller reloads."""
    write_record(version.unit, record_of(version.unit).with_healthy(version))
    write_file(UNITS / version.unit, version.text)
    (TRIAL_UNITS / version.unit).unlink(missing_ok=True)
    run("systemctl", "disable" if version.is_on_demand else "enable", "--no-reload", version.unit)
    _drop_unused_secrets(version.unit)


def withdraw_trial(unit: str, healthy: Version | None) -> None:
    """Have systemd go by the version that last answered. This needs no room on the disk."""
    (TRIAL_UNITS / unit).unlink(missing_ok=True)
    if healthy and read_text(UNITS / unit) != healthy.text:
        try:
            write_file(UNITS / unit, healthy.text)
        except OSError:
            write_file(TRIAL_UNITS / unit, healthy.text)
    # systemd may fail to reload because it never read the trial's file either.
    is_read = not run("systemctl", "daemon-reload", check=False).returncode
    if not is_read and unit_state(unit)["FragmentPath"] != str(UNITS / unit):
        time.sleep(1)
        reload()


def forget_trial(unit: str) -> None:
    if (record := record_of(unit)).trial:
        write_record(unit, replace(record, trial=None))
    _drop_unused_secrets(unit)


def park(unit: str) -> None:
    switch_off(unit)
    write_record(unit, replace(record := record_of(unit), parked=True))
    withdraw_trial(unit, record.current)
    forget_trial(unit)


def remove(unit: str) -> None:
    """The caller reloads. Builds and models stay for `prune`."""
    switch_off(unit)
    if (current := record_of(unit).current) and current.data:
        pin_volumes()
    for path in (UNITS / unit, TRIAL_UNITS / unit, STARTS / f"{unit}.json"):
        path.unlink(missing_ok=True)
    write_record(unit, Record())
    _drop_unused_secrets(unit)


def log_of(invocation: str, since: float = 0) -> str:
    """Give its last lines, after any earlier errors, since a traceback can bury the cause."""
    run("journalctl", "--sync", check=False)
    selection = f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"
    options = "--output=cat", "--lines=2000", *([f"--since=@{since:.3f}"] if since else [])
    lines = run("journalctl", *options, *selection, check=False).stdout.splitlines()
    errors = [line for line in lines[:-40] if re.search(r"\b[A-Z]\w*(Error|Exception): ", line)]
    return tail("\n".join([*errors[:3], *lines[-40:]]), 43)


def switch_off(unit: str) -> None:
    stop(unit)
    run("systemctl", "disable", "--no-reload", unit, check=False)
    run("systemctl", "reset-failed", unit, check=False)


def _check_files(version: Version) -> None:
    mend_files(version)
    if lack := lack_of_files(version):
        raise Failure(f"it could not start: {lack}")


def _drop_unused_secrets(unit: str) -> None:
    """The unit's file may be an older one than its record's, if /etc could not be written."""
    current, on_disk = record_of(unit).current, read_text(UNITS / unit)
    for path in (SECRETS / unit).glob("*"):
        is_used = str(path) in on_disk or (current and str(path) in current.secrets.values())
        if re.fullmatch(_SECRET, path.name) and not is_used:
            path.unlink()
    remove_if_empty([SECRETS / unit])
