"""Run a script in an image, and keep the result as a new image."""

import tempfile
from dataclasses import field
from pathlib import Path
from shlex import quote

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.manifests import make_container_cache
from sparkform.agent.paths import DOCKER, PREPARING, RUNTIME
from sparkform.agent.records import change_host_record
from sparkform.agent.system import Failure, run, tail, write_file
from sparkform.resources.docker.host import with_gpu

_VARIABLES = "/sparkform/variables"
_REMOVE = DOCKER, "rm", "--force", "--volumes", PREPARING
# Long enough to compile kernels.
_SECONDS = 4 * 3600


class PrepareImage(Job[None]):
    base: str
    tag: str
    script: str
    # Of `docker run`.
    options: list[str]
    cache: Path
    # With secrets, and the proxy.
    variables: dict[str, str] = field(compare=False, repr=False)

    def unit_properties(self) -> tuple[str, ...]:
        # A container outlives a client that is killed.
        return (f"ExecStopPost=-{' '.join(_REMOVE)}",)

    def run(self, progress: Progress) -> None:
        with change_host_record() as record:
            record.images.add(self.tag)
        make_container_cache(self.cache)
        run(*_REMOVE, check=False)
        with tempfile.TemporaryDirectory(dir=RUNTIME) as folder:
            # Those given with `--env` would stay in the image.
            lines = (f"{name}={quote(value)}\n" for name, value in self.variables.items())
            write_file(variables := Path(folder, "variables"), "".join(lines), 0o600)
            argv = [DOCKER, "run", "--name", PREPARING, *self.options]
            argv += ["--mount", f"type=bind,source={variables},target={_VARIABLES},readonly"]
            argv += ["--entrypoint", "/bin/sh", self.base, "-eac", f". {_VARIABLES}; {self.script}"]
            progress("preparing its image")
            done = run(*with_gpu(argv), check=False, timeout=_SECONDS)
            if done.returncode:
                raise Failure("its image could not be prepared", tail(done.stdout))
            progress("keeping its image")
            run(DOCKER, "commit", PREPARING, self.tag)
