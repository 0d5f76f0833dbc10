"""A host's jobs, and the request that runs one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkform.agent.jobs import unit_of
from sparkform.agent.paths import DOCKER
from sparkform.resources.content.images.desired import image_of
from sparkform.resources.content.models.desired import files_of, store_of
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.host.loans import Loan
from sparkform.resources.units.secret_files import FILE, content_of
from sparkform.resources.workloads.contained import Contained
from sparkform.resources.workloads.jobs.host.room import FindRoom
from sparkform.resources.workloads.jobs.host.runner import RunJob
from sparkform.resources.workloads.jobs.records import work_of
from sparkform.resources.workloads.mounts import user_options
from sparkform.spec import Job, Secret
from sparkform.spec.problems import Invalid


@dataclass(frozen=True)
class HostedJob(Contained):
    kind, borrows = "job", True

    @property
    def spec(self) -> Job:
        return self.node.spec.jobs[self.name]

    @property
    def unit(self) -> str:
        return unit_of(work_of(self.name))


def request_of(
    job: HostedJob,
    words: Sequence[str],
    profile: Profile,
    capacity: int,
    fingerprints: Mapping[str, str] = {},
) -> RunJob:
    """`words` end its command. Raises Invalid for a secret that is not set."""
    spec, node = job.spec, job.node
    image = image_of(job).tag(fingerprints.get(spec.image, ""))
    folders = [files_of(job).folder(store_of(node, profile))] if job.local_files else []
    user = user_options(spec.user or profile.user, profile)
    # Python would hold its lines back from the log.
    defaults = {"PYTHONUNBUFFERED": "1"}
    if (spec.user or profile.user).partition(":")[0] == profile.user:
        # The image has no account for this user, and pip and PyTorch need both.
        defaults |= {"HOME": "/tmp", "USER": profile.user}
    options = job.options(oom_score=1000) + job.mount_options(folders, profile) + user
    options += [f"--env={name}={value}" for name, value in defaults.items() if name not in spec.env]
    files = {slot: secret for slot, secret in job.secrets.items() if slot.startswith(FILE)}
    variables = {name: value for name, value in spec.env.items() if isinstance(value, Secret)}
    for key, secrets in (("env", variables), ("files", spec.secret_files)):
        for name, secret in secrets.items():
            if secret.reveal() is None:
                raise Invalid(f"{secret} is not set", "set it, and rerun", at=(key, name))
    peers = (node.peer(host) for host in node.fleet.hosts if host != node.name)
    replicated = {one.alias for peer in peers for one in peer.workloads if one.takes_requests}
    loan = Loan(job.name, job.unit, job.cgroup, spec.memory, capacity)
    loan.uses = [image, *map(str, folders)]
    return RunJob(
        name=work_of(job.name),
        label=job.name,
        room=FindRoom(loan, sorted(replicated)),
        image=image,
        user=user[-1],
        argv=[DOCKER, "run", *options, *job.program(image), *words],
        seconds=spec.time,
        variables={name: secret.reveal() or "" for name, secret in variables.items()},
        files={slot: content_of(slot, secret) or "" for slot, secret in files.items()},
    )
