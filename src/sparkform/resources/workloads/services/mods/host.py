"""Run a script in an image, and keep the result as a new image."""

import tempfile
from dataclasses import field
from pathlib import Path
from shlex import quote

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.manifests import make_container_cache
from sparkform.agent.paths import ALL_GPUS, DOCKER, NO_GPU, PREPARING, RUNTIME
from sparkform.agent.records import change_host_record
from sparkform.agent.system import Failure, run, tail, write_file
from sparkform.resources.content.docker.host import with_gpu

_VARIABLES = "/sparkform/variables"
_REMOVE = DOCKER, "rm", "--force", "--volumes", PREPARING
# Long enough to compile kernels.
_SECONDS = 4 * 3600
# NVIDIA's hooks choose libcuda for the day's driver, and leave empty files and links named for it.
# After an update those select the wrong library: https://github.com/NVIDIA/enroot/issues/96
FORGET_DRIVER = """
for file in /etc/ld.so.conf.d/00-compat-*.conf /etc/ld.so.conf.d/*nvcr-*.conf; do
    [ ! -e "$file" ] || rm "$file"
done
for file in /usr/lib*/libcuda* /usr/lib*/libnv* /usr/lib/*/libcuda* /usr/lib/*/libnv* \\
    /usr/lib/*/lib*_nvidia.so* /usr/bin/nvidia-*; do
    if [ ! -s "$file" ] && [ -f "$file" -o -L "$file" ]; then rm "$file"; fi
done
! command -v ldconfig || ldconfig
"""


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
        if ALL_GPUS[0] in self.options:
            _keep_without_driver(self.tag)
        else:
            run(DOCKER, "commit", PREPARING, self.tag)


def _keep_without_driver(tag: str) -> None:
    """The driver's files are mount points while it is there, so this takes a second container."""
    draft = run(DOCKER, "commit", PREPARING).stdout.split()[-1]
    try:
        run(*_REMOVE)
        options = "--name", PREPARING, *NO_GPU, "--network", "none", "--log-driver", "none"
        run(DOCKER, "run", *options, "--entrypoint", "/bin/sh", draft, "-ec", FORGET_DRIVER)
        run(DOCKER, "commit", PREPARING, tag)
    finally:
        run(*_REMOVE, check=False)
        # Docker's older store keeps it for as long as the image that is built on it.
        run(DOCKER, "image", "rm", draft, check=False)
