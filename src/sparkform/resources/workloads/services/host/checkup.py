"""Tell whether a running service makes sense, is busy, or is hung."""

import time
from dataclasses import replace

from sparkform.agent.network import read_key
from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import Data, Query
from sparkform.resources.units.host import traffic
from sparkform.resources.units.host.seen import Seen, is_frozen
from sparkform.resources.units.host.starts import read_start
from sparkform.resources.units.host.supervision import cpu_seconds, processes_of
from sparkform.resources.units.records import Version, record_of
from sparkform.resources.workloads.services.host.drafting import Drafted, ReadDrafted
from sparkform.resources.workloads.services.host.health_request import Ask
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest

# A server that takes longer over one token is busy or hung; the others get longer for the rest.
_TOKEN_SECONDS, _ANSWER_SECONDS = 10, 60


class Condition(Data):
    # As `status` prints it.
    word: str
    cause: str = ""
    drafted: Drafted | None = None


class Checkup(Query[Condition]):
    unit: str
    smoke_test: ServiceSmokeTest
    drafting: ReadDrafted

    limit_seconds = 800

    def run(self) -> Condition:
        if not (version := record_of(self.unit).latest):
            return Condition("absent")
        if not version.is_on_demand:
            return self._examine(version)
        # Another model's request may displace it at any moment.
        before = traffic.is_fit(self.unit) and read_start(self.unit).invocation
        found = self._examine(version) if before else None
        is_same = traffic.is_fit(self.unit) and read_start(self.unit).invocation == before
        return found if found and is_same else Condition("asleep")

    def _examine(self, version: Version) -> Condition:
        smoke_test, port = self.smoke_test, version.port
        key, pids = read_key(version.secrets.get(API_KEY)), processes_of(version)
        if is_frozen(pids):
            return Condition("hung", "a signal has stopped it")
        seen = Seen(looked=time.monotonic(), cpu_seconds=cpu_seconds(pids))
        reply = Ask(port, smoke_test.task, smoke_test.model, key, seconds=_TOKEN_SECONDS).run()
        if not reply.status and "timed out" in reply.text:
            seen.look(time.monotonic(), cpu_seconds(pids))
            # A head is idle while its workers compute.
            is_working = seen.computed or version.group
            return Condition("busy") if is_working else Condition("hung", "it computes nothing")
        if reply.is_busy:
            return Condition("busy", "other requests fill its context")
        if not reply.answered:
            return Condition("mute", f"HTTP {reply.status} {reply.text[:160]}")
        result = smoke_test.ask(port, key, _ANSWER_SECONDS, is_brief=True)
        cause = result.failure or result.doubt or ""
        drafted = replace(self.drafting, port=port, key=key).run()
        return Condition("senseless" if cause else "answering", cause, drafted)
