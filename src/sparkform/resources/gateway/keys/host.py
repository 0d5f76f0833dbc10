from dataclasses import field

from sparkform.agent.protocol import Request, encode
from sparkform.agent.records import write_state
from sparkform.resources.gateway.keys.records import KEY_RECORD, KeyRecord


class RecordKeys(Request[None]):
    record: KeyRecord = field(repr=False)

    def run(self) -> None:
        write_state(KEY_RECORD, encode(self.record), 0o600)
