"""The watch's work for the gateway."""

from sparkform.resources.gateway.host import process, sleepers
from sparkform.resources.gateway.records import stored_routing
from sparkform.resources.units.host import traffic


def keep_up() -> None:
    if stored_routing():
        traffic.admit()
        sleepers.unload_idle()
        process.follow()
