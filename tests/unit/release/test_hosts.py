"""What the release left on a pair of hosts means the same to this agent."""

import json
import shlex
import shutil
from importlib import import_module

import pytest

from sparkform.agent import paths
from sparkform.agent.manifests import Manifest
from sparkform.agent.programs import PROGRAMS
from sparkform.agent.protocol import decode, encode
from sparkform.agent.records import copies_of, host_record, is_of_an_old_format, read_stored
from sparkform.agent.system import write_json
from sparkform.agent.unit_text import revision
from sparkform.resources.content.builds.facts import InstalledBuild
from sparkform.resources.guards.host import MendRecords
from sparkform.resources.units.host import prestart
from sparkform.resources.units.host.starts import read_start
from sparkform.resources.units.records import read_records, record_of, record_path, write_record
from sparkform.resources.workloads.services.host.watch import Watched
from support.facts import version
from support.release import STORED, lost, stored


@pytest.fixture(params=["spark-a", "spark-b"])
def released(request, root):
    shutil.copytree(STORED / "hosts" / request.param, root)
    return {path.stem: json.loads(path.read_text()) for path in paths.RECORDS.iterdir()}


def without_format(stored):
    return {key: value for key, value in stored.items() if key != "format"}


def test_records_open_whole_and_stay_whole_when_written_again(released):
    for unit, before in released.items():
        assert list(lost(without_format(before), encode(record_of(unit)))) == []
        write_record(unit, record_of(unit))
        after = json.loads((paths.RECORDS / f"{unit}.json").read_text())
        assert list(lost(without_format(before), after)) == []
    before = json.loads(paths.HOST_RECORD.read_text())
    assert list(lost(without_format(before), encode(host_record()))) == []


def test_a_record_of_format_2_opens_whole_and_is_converted_once(root):
    wanted = encode(version(alias="coder", settings={"context": "8k"}, is_on_demand=True))
    later = {key: wanted[key] for key in ("alias", "settings", "is_on_demand")}
    first = {key: value for key, value in wanted.items() if key not in later}
    for path in copies_of(record := record_path(wanted["unit"])):
        write_json(path, {"format": 2, "current": first, "details": {"current": later}})
    for is_old in (True, False):
        assert is_of_an_old_format(record) == is_old
        assert encode(record_of(wanted["unit"]).current) == wanted
        MendRecords().run()


def test_manifests_open_whole(released, root):
    manifests = {path: json.loads(path.read_text()) for path in root.rglob(paths.MANIFEST)}
    assert len(manifests) > 1
    for path, before in manifests.items():
        kinds = (Manifest, InstalledBuild) if "builds" in path.parts else (Manifest,)
        read = {k: v for kind in kinds for k, v in encode(read_stored(kind, path)).items()}
        # A build's sizes are read only in converting its manifest.
        assert list(lost(without_format(before), {"sizes": before.get("sizes")} | read)) == []


def test_a_process_that_the_release_started_counts_as_its_version(released):
    for unit, record in read_records().items():
        start = read_start(unit)
        assert start.revision == revision(record.current.text)
        assert bool(watch := record.current.watch) == bool(record.current.group)
        assert not watch or decode(Watched, watch).patience


def test_a_released_unit_starts_from_its_released_record(released, systemd, monkeypatch):
    for name in ("accepts_a_client", "has_address"):
        monkeypatch.setattr(prestart, name, lambda peer: True)
    paths.UNITS.mkdir(parents=True)
    for unit, record in released.items():
        (paths.UNITS / unit).write_text(text := record["current"]["text"])
        assert systemd.start(unit) == 0
        assert systemd.facts().running_revision(unit) == revision(text)


def test_the_agent_takes_every_argument_that_a_released_unit_gives_it(monkeypatch):
    class Parsed(Exception):
        pass

    def parse(parser, arguments):
        assert parser.parse_known_args(arguments)[1] == []
        raise Parsed

    monkeypatch.setattr("argparse.ArgumentParser.parse_args", parse)
    files = (lines for host in stored("render.json")["hosts"].values() for lines in host.values())
    lines = (
        line for text in map("\n".join, files) for line in text.replace("\\\n", "").split("\n")
    )
    calls = [
        shlex.split(line.partition("onhost.pyz ")[2]) for line in lines if "onhost.pyz" in line
    ]
    assert {call[0] for call in calls} == {
        "gate",
        "probe",
        "container",
        "ranks",
        "tensors",
        "watch",
    }
    for program, *arguments in calls:
        main = import_module(f"sparkform.{PROGRAMS[program]}").main
        if program not in ("tensors", "watch"):
            with pytest.raises(Parsed):
                main(arguments)
