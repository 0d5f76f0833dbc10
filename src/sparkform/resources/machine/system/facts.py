"""Read how each declared or earlier setting stands."""

from dataclasses import field

from sparkform.agent.paths import AWAITING_REBOOT
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import Changed, host_record
from sparkform.agent.system import read_text
from sparkform.resources.machine.system.host.settings import setting_of


class SystemFacts(Data):
    recorded: dict[str, Changed] = field(default_factory=dict)
    # By key: why the host cannot have it, how it differs, and what it is now.
    obstacles: dict[str, str] = field(default_factory=dict)
    drift: dict[str, str] = field(default_factory=dict)
    now: dict[str, str] = field(default_factory=dict)
    awaiting_reboot: list[str] = field(default_factory=list)


class ReadSystem(Query[SystemFacts]):
    wanted: dict[str, str]

    def run(self) -> SystemFacts:
        found = SystemFacts(host_record().settings)
        found.awaiting_reboot = read_text(AWAITING_REBOOT).split()
        for key, value in self.wanted.items():
            setting = setting_of(key)
            if obstacle := setting.obstacle():
                found.obstacles[key] = obstacle
                continue
            found.now[key] = setting.read()
            files = setting.files(value).items()
            edited = (
                f"{path} was edited or removed" for path, text in files if read_text(path) != text
            )
            if drift := next(edited, None) or setting.drift(value):
                found.drift[key] = drift
        return found
