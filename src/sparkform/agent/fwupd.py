"""Ask fwupd, which mismatched packages have made hang."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import field

from sparkform.agent.protocol import Data
from sparkform.agent.system import TIMED_OUT, Failure, run, tail

FIRMWARE_SECONDS = 1800
ASKING_SECONDS = 40
# Without --no-reboot-check, --assume-yes would also answer "Restart now?".
_OPTIONS = "--assume-yes", "--no-reboot-check", "--no-unreported-check", "--no-metadata-check"
_NOTHING_TO_DO = 2


class Firmware(Data):
    # A line for each device that can be flashed, with fwupd's word on its last try, if any.
    offers: dict[str, str] = field(default_factory=dict)
    # Why those may not be all that the host lacks.
    doubts: list[str] = field(default_factory=list)


def read_firmware(environment: Mapping[str, str]) -> Firmware:
    if not shutil.which("fwupdmgr"):
        return Firmware()
    status, said = _ask(environment, ASKING_SECONDS, "refresh")
    stale = [f"fwupd's list of releases may be old: {tail(said, 1)}"] if status else []
    if status != TIMED_OUT:
        status, said = _ask(environment, ASKING_SECONDS, "get-updates", "--json")
    if status:
        return Firmware(doubts=[f"its firmware could not be checked: {tail(said, 1)}"])
    found = parse_firmware(said)
    return Firmware(found.offers, stale + found.doubts)


def flash(environment: Mapping[str, str]) -> None:
    """It exits with 0 for a device that it skips, so only a later look tells what it did."""
    status, said = _ask(environment, FIRMWARE_SECONDS, "upgrade")
    if status:
        raise Failure("`fwupdmgr upgrade` failed", tail(said))


def parse_firmware(output: str) -> Firmware:
    """Warnings may stand around the JSON."""
    found, listing = Firmware(), re.search(r"^\{.*^\}", output, re.MULTILINE | re.DOTALL)
    for device in json.loads(listing[0]).get("Devices", ()) if listing else ():
        if releases := device.get("Releases"):
            line = f"flash {device['Name']} {device.get('Version', '')} -> {releases[0]['Version']}"
            error = device.get("UpdateError", "")
            if problems := device.get("Problems"):
                found.doubts.append(f"fwupd will not {line}: {error or ', '.join(problems)}")
            else:
                found.offers[line] = error
    return found


def _ask(environment: Mapping[str, str], seconds: int, *verb: str) -> tuple[int, str]:
    """Give status 0 unless it failed."""
    done = run("fwupdmgr", *_OPTIONS, *verb, check=False, timeout=seconds, env=environment)
    # Older versions exit with 1 for metadata that is fresh.
    is_idle = done.returncode == _NOTHING_TO_DO or "up to date" in done.stdout
    return 0 if is_idle else done.returncode, done.stdout.strip()
