"""Stop a service, measure something in its place, and restore it.

Meanwhile the gateway sends it nothing. A boot starts the declared service, and if the job is
killed the watch does.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.protocol import R, attempt
from sparkform.agent.system import exclusively
from sparkform.resources.units.host import lifecycle, loading, recovery, traffic
from sparkform.resources.units.records import read_records


class InPlaceOfService(Job[R]):
    """It must have the name of a switch's job, which the watch leaves alone while it runs."""

    run_id: str
    unit: str
    capacity: int

    @contextmanager
    def service_stopped(self, progress: Progress) -> Iterator[None]:
        with exclusively(recovery.LOCK):
            if recovery.UNFINISHED.exists():
                recovery.recover()
            kept = [record.current for record in read_records().values() if record.current]
            # Models on demand would take its memory and its time. Their next request loads them.
            stopping = [one for one in kept if one.unit == self.unit or one.is_on_demand]
            recovery.secure_way_back([self.unit], self.capacity)
            try:
                going = [version.unit for version in stopping]
                with traffic.drained(stopping, progress), loading.freeing(progress, going):
                    for version in stopping:
                        lifecycle.stop(version.unit)
                yield
            finally:
                recovery.recover()
                for declared in (one for one in stopping if not one.is_on_demand):
                    lifecycle.start(declared, progress)
                attempt(traffic.admit)
