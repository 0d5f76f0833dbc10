"""A service as it runs on its host, which may differ from what the fleet's files now say."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from sparkform.fleet.node import Member
from sparkform.resources.content.models.desired import sets_of, store_of
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.runtime.remote import here
from sparkform.runtime.run import Refusal
from sparkform.verbs.bench.host.weights import ReadDenseBytes
from sparkform.verbs.bench.reference_speeds import ceiling


@dataclass(frozen=True)
class Running:
    head: Member
    version: Version
    # Its model's, unless that is a `path` on the host.
    folder: PurePosixPath | None
    # What might explain a change of speed.
    setting: dict[str, str]

    def ceiling(self) -> float | None:
        size = self.head.engine.bytes_per_token(self.head.service, self.head.node.lock)
        if not size and self.folder:
            size = here().call(ReadDenseBytes(str(self.folder)))
        return ceiling(self.head, size)


def running(head: Member, serving: WorkloadFacts) -> Running:
    if serving.loans:
        raise Refusal(f"the job {serving.loans[0].job} is running on its host")
    record = serving.records.get(head.unit)
    if not record or not record.current or record.trial or not serving.running_revision(head.unit):
        raise Refusal("it is not running; see `sparkform status`")
    files, version = sets_of(head).get("model"), record.current
    folder = files.folder(store_of(head.node, serving.profile)) if files else None
    group = [head.head, *head.service.workers] if head.service.workers else []
    if (folder and str(folder) not in version.uses) or version.group != group:
        raise Refusal("it runs another model or group than its files name; run `sparkform apply`")
    program = PurePosixPath(version.uses[0]).name[-24:]
    setting = {"image" if head.service.image else "build": program}
    setting |= {"driver": gpu.driver} if (gpu := serving.profile.gpu) else {}
    return Running(head, version, folder, setting | {"hosts": str(len(head.devices))})
