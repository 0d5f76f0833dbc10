"""Record the owner's pauses, and end those whose time is up."""

import time

from sparkform.agent.records import Pause, change_host_record, host_record
from sparkform.agent.system import if_free, run
from sparkform.resources.units.host import lifecycle, recovery
from sparkform.resources.units.host.loans import change_loans, fitting_beside
from sparkform.resources.units.records import kept_versions, read_records


def set_pauses(pauses: list[Pause], has_converge_next: bool = True) -> None:
    """The record changes last, so that an end which fails halfway is made again."""
    with change_host_record() as record, change_loans() as loans:
        kept = kept_versions(read_records())
        for version in (one for one in kept if one.is_paused(pauses)):
            run("systemctl", "disable", "--no-reload", version.unit)
        freed = [one for one in kept if one.is_paused(record.pauses) and not one.is_paused(pauses)]
        for version in (one for one in freed if not one.is_on_demand):
            run("systemctl", "enable", "--no-reload", version.unit)
        lifecycle.reload()
        displaced = {name for loan in loans for name in loan.displaced}
        for one in fitting_beside(loans, [one for one in freed if one.service not in displaced]):
            # No converge starts one that another deploy declared.
            if not one.is_on_demand and (one.declared_in or not has_converge_next):
                lifecycle.resume(one.unit)
        record.pauses = pauses


def end_expired() -> None:
    """The watch's work. It goes by the record, so a reboot changes nothing."""

    def staying() -> list[Pause]:
        return [pause for pause in host_record().pauses if not 0 < pause.until <= time.time()]

    if staying() != host_record().pauses:
        # A switch that is still draining them would stop them after this had started them.
        with if_free(recovery.LOCK) as is_free:
            if is_free:
                print("<5>sparkform: a pause has reached its end", flush=True)
                set_pauses(staying(), has_converge_next=False)
