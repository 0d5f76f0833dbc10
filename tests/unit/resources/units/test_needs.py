"""What a unit's next start needs. tests/lab/test_drift.py closes files to the units' own user."""

from dataclasses import replace

import pytest

from sparkform.agent.manifests import Manifest, listed, write_manifest
from sparkform.agent.system import Failure
from sparkform.resources.units.host import needs, prestart
from sparkform.resources.units.host.starts import read_start
from support.facts import version

HOLDER = 'LISTEN 0 1 127.0.0.1:1 0.0.0.0:* users:(("nc",pid=5,fd=3))'


@pytest.fixture
def unit(root):
    (binaries := root / "opt/sparkform/builds/1/bin").mkdir(parents=True)
    for name in ("server", "model", "key"):
        (binaries / name).touch(0o755)
    files = {"bin/server": listed(binaries / "server")}
    write_manifest(binaries.parent, Manifest("a build", "1", files))
    made = version(program=str(binaries / "server"), uses=[str(binaries.parent)])
    return replace(made, reads=[f"{binaries}/model"], secrets={"key": f"{binaries}/key"}), binaries


@pytest.mark.parametrize("name", ["server", "model", "key"])
def test_a_missing_file_is_named(unit, name):
    made, binaries = unit
    assert needs.lack_of_files(made) is None
    (binaries / name).unlink()
    assert needs.lack_of_files(made) == f"{binaries / name} is missing"


def test_a_program_that_cannot_be_run_is_opened_again(unit):
    made, binaries = unit
    (binaries / "server").chmod(0o644)
    assert needs.closed_files(made) == [binaries / "server"]
    assert "may not use" in needs.lack_of_files(made)
    needs.mend_files(made)
    assert needs.lack_of_files(made) is None


@pytest.mark.parametrize("held_seconds", [25, 90])
def test_a_start_waits_for_its_port_and_names_who_holds_it(unit, monkeypatch, pauses, held_seconds):
    monkeypatch.setattr("time.monotonic", lambda: sum(pauses))
    monkeypatch.setattr(prestart, "sockets", lambda *_: HOLDER * (sum(pauses) < held_seconds))
    if held_seconds > prestart.NEEDS_SECONDS:
        with pytest.raises(Failure, match=r"nc \(pid 5\) holds port 1"):
            prestart._await_needs(unit[0].unit, lambda: prestart.unmet_need(unit[0]))
    else:
        prestart._await_needs(unit[0].unit, lambda: prestart.unmet_need(unit[0]))
        assert sum(pauses) == held_seconds
    assert read_start(unit[0].unit).stage == "port"
