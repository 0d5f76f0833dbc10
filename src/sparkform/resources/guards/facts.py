"""Read the installed agent, the units' user, and the guards' files and units."""

import pwd
from hashlib import sha256
from pathlib import Path

from sparkform.agent.paths import RECORDS, USER
from sparkform.agent.protocol import Data, Query
from sparkform.agent.serve import installed_agent, refuse_newer, version_of
from sparkform.agent.system import read_text
from sparkform.agent.systemd import inspected_units

_WORKING = "active", "enabled"


class GuardFacts(Data):
    agent_digest: str
    has_units: bool
    has_user: bool
    files: dict[str, str]
    # Those that are running, and start at boot.
    working: set[str]


class ReadGuards(Query[GuardFacts]):
    paths: list[str]

    def run(self) -> GuardFacts:
        agent, states = installed_agent(), inspected_units().items()
        refuse_newer(version_of(agent))
        return GuardFacts(
            agent_digest=sha256(agent).hexdigest(),
            has_units=any(RECORDS.glob("*.json")),
            has_user=has_user(),
            files={path: read_text(Path(path)) for path in self.paths if Path(path).exists()},
            working={u for u, s in states if (s["ActiveState"], s["UnitFileState"]) == _WORKING},
        )


def has_user() -> bool:
    try:
        return bool(pwd.getpwnam(USER))
    except KeyError:
        return False
