"""Remember what is paused, so that neither a run nor a boot starts it."""

from sparkform.agent.protocol import Request
from sparkform.agent.records import Pause, change_host_record
from sparkform.agent.system import run
from sparkform.resources.units.host import lifecycle
from sparkform.resources.units.records import kept_versions, read_records


class SetPauses(Request[None]):
    """What is no longer paused starts at boot again. Stopping the rest is left to a switch."""

    pauses: list[Pause]

    def run(self) -> None:
        with change_host_record() as record:
            before, record.pauses = record.pauses, self.pauses
        for version in kept_versions(read_records()):
            if version.is_paused(self.pauses):
                run("systemctl", "disable", "--no-reload", version.unit)
            elif version.is_paused(before) and not version.is_on_demand:
                run("systemctl", "enable", "--no-reload", version.unit)
                # No converge follows for one that another deploy declared.
                lifecycle.resume(*([version.unit] if version.declared_in else []))
        lifecycle.reload()
