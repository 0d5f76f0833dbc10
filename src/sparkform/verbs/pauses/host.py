"""Remember what is paused, so that neither a run nor a boot starts it."""

import time
from dataclasses import replace

from sparkform.agent.protocol import Request
from sparkform.agent.records import Pause, host_record
from sparkform.resources.units.host.pauses import set_pauses


class SetPauses(Request[None]):
    """What is no longer paused starts at boot again. Stopping the rest is left to a switch."""

    pauses: list[Pause]

    def run(self) -> None:
        set_pauses(self.pauses)


class AddPauses(Request[None]):
    """Each takes the place of an earlier one of the same thing."""

    pauses: list[Pause]
    # After this long they end by themselves; never if it is 0.
    seconds: int

    def run(self) -> None:
        until = time.time() + self.seconds if self.seconds else 0
        others = [pause for pause in host_record().pauses if pause not in self.pauses]
        set_pauses(others + [replace(pause, until=until) for pause in self.pauses])
