"""Remember the versions with which a host was healthy."""

from sparkform.agent.protocol import Request
from sparkform.agent.records import change_host_record


class RecordHealthy(Request[None]):
    versions: dict[str, str]

    def run(self) -> None:
        with change_host_record() as record:
            record.platform = self.versions
