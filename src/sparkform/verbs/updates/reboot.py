"""Wait for a host that has gone away."""

import time
from contextlib import suppress

from sparkform.agent.fwupd import FIRMWARE_SECONDS
from sparkform.agent.protocol import R, Request
from sparkform.runtime.progress import Meter
from sparkform.runtime.remote import Crashed, Lost, Remote
from sparkform.runtime.run import Refusal
from sparkform.verbs.updates.facts import ReadBoot
from sparkform.verbs.updates.host import Reboot

_PAUSE_SECONDS = 2
# While an upgrade replaces Python or sudo, the agent may fail to start for a moment.
_MOST_CRASHES = 10


def reboot(remote: Remote, old_boot: str) -> None:
    """Return once the host is in another boot, and stays there."""
    with suppress(Lost):
        remote.call(Reboot())
    meter, deadline = Meter(remote, "reboot"), time.monotonic() + FIRMWARE_SECONDS
    while True:
        try:
            _reconnect(remote)
            if (boot := remote.read(ReadBoot(gpu=False))).id != old_boot and boot.is_settled:
                return remote.hold()
            state = "it has not gone down" if boot.id == old_boot else "it is finishing the update"
            meter.show(state)
        except Refusal as refusal:
            state = str(refusal)
            meter.show("waiting for SSH; with new firmware this can take a quarter of an hour")
        if time.monotonic() > deadline:
            minutes = FIRMWARE_SECONDS // 60
            raise Refusal(f"it was not back {minutes} minutes after a reboot: {state}")


def call_through_outages(remote: Remote, request: Request[R]) -> R:
    """Connect again whenever the host is lost, but give up on one that never answers this."""
    deadline, crashes, is_lost = time.monotonic() + FIRMWARE_SECONDS, 0, False
    while True:
        try:
            if is_lost:
                _reconnect(remote)
            return remote.call(request)
        except Crashed:
            if (crashes := crashes + 1) > _MOST_CRASHES:
                raise
            time.sleep(_PAUSE_SECONDS)
        except Lost:
            if time.monotonic() > deadline:
                raise
            if not is_lost:
                remote.say("the connection was lost, and the work goes on; connecting again")
            is_lost = True


def _reconnect(remote: Remote) -> None:
    remote.hang_up()
    time.sleep(_PAUSE_SECONDS)
    remote.reconnect()
