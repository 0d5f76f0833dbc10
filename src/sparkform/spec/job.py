"""A container that runs to its end, such as a fine-tune."""

from pydantic import Field

from sparkform.spec.app import Container, ContainerMemory
from sparkform.spec.mounts import RunsAs
from sparkform.spec.scalars import Duration


class Job(Container):
    memory: ContainerMemory = Field(
        description="A size: what it [borrows](jobs.md#who-makes-room) while it runs, and its limit"
    )
    user: RunsAs | None = Field(
        default=None,
        description="Whom it runs as: a user of the image, or `UID:GID`. Default: the SSH user",
    )
    gpu: bool = Field(default=True, description="`false` keeps it from the GPU")
    time: Duration = Field(
        default=0, description="It is ended after this long, such as `10h`. Default: `never`"
    )
