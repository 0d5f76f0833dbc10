"""Read the installed agent, the units' user, and the guards' files and units."""

from pathlib import Path

from sparkform.agent.bytecode import source_digest
from sparkform.agent.paths import HOST_RECORD
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import has_equal_copies, is_of_an_old_format
from sparkform.agent.serve import installed_agent, refuse_newer, version_of
from sparkform.agent.system import read_text
from sparkform.agent.systemd import inspected_units
from sparkform.resources.units.host.ledger import LEDGER
from sparkform.resources.units.host.needs import has_user
from sparkform.resources.units.records import read_records, record_path

NEEDRESTART_FOLDER = Path("/etc/needrestart/conf.d")
_WORKING = "active", "enabled"


class GuardFacts(Data):
    agent_digest: str
    has_units: bool
    has_user: bool
    files: dict[str, str]
    # Those that are running, and start at boot.
    working: set[str]
    # Whether a record is damaged, has lost one of its two copies, or is of an old format.
    has_unsound_record: bool = False
    has_needrestart: bool = False


class ReadGuards(Query[GuardFacts]):
    paths: list[str]

    def run(self) -> GuardFacts:
        agent, states = installed_agent(), inspected_units().items()
        refuse_newer(version_of(agent))
        records = read_records()
        paths = HOST_RECORD, LEDGER, *map(record_path, records)
        is_whole = all(r.latest for r in records.values()) and all(map(has_equal_copies, paths))
        is_old = any(map(is_of_an_old_format, map(record_path, records)))
        return GuardFacts(
            agent_digest=source_digest(agent),
            has_units=bool(records),
            has_unsound_record=is_old or not is_whole,
            has_user=has_user(),
            has_needrestart=NEEDRESTART_FOLDER.is_dir(),
            files={path: read_text(Path(path)) for path in self.paths if Path(path).exists()},
            working={u for u, s in states if (s["ActiveState"], s["UnitFileState"]) == _WORKING},
        )
