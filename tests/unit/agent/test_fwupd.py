import json
from subprocess import CompletedProcess

import pytest

from sparkform.agent import fwupd
from sparkform.agent.system import TIMED_OUT

FLASH = "flash EC 2.4 -> 2.5"
HANGS, IDLE = (TIMED_OUT, "fwupdmgr timed out after 40 s"), (2, "")


def listing(**keys):
    device = {"Name": "EC", "Version": "2.4", "Releases": [{"Version": "2.5"}]} | keys
    return 0, f"WARNING: first\n{json.dumps({'Devices': [device]}, indent=2)}"


@pytest.mark.parametrize(
    ("replies", "offers", "doubt"),
    [
        ([IDLE, (2, "No updatable devices")], {}, None),
        ([IDLE, (0, '{\n  "Devices" : [\n  ]\n}')], {}, None),
        ([(1, "Metadata is up to date"), listing()], {FLASH: ""}, None),
        ([IDLE, listing(UpdateError="failed on reboot")], {FLASH: "failed on reboot"}, None),
        ([IDLE, listing(Problems=["require-ac-power"])], {}, f"not {FLASH}: require-ac-power"),
        ([(1, "failed to download"), listing()], {FLASH: ""}, "may be old: failed to download"),
        ([HANGS], {}, "could not be checked: fwupdmgr timed out"),
        ([IDLE, HANGS], {}, "could not be checked: fwupdmgr timed out"),
    ],
)
def test_what_fwupd_cannot_say_or_do_is_a_doubt_and_no_failure(monkeypatch, replies, offers, doubt):
    left = iter(replies)
    monkeypatch.setattr("shutil.which", str)
    monkeypatch.setattr(fwupd, "run", lambda *argv, **_: CompletedProcess(argv, *next(left)))
    found = fwupd.read_firmware({})
    assert found.offers == offers
    assert [doubt in text for text in found.doubts] == ([True] if doubt else [])
