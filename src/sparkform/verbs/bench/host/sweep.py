"""Run llama-bench in a service's place."""

import json
import os
import pwd
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.jobs import Progress
from sparkform.agent.memory_usage import describe_holders, meminfo
from sparkform.agent.network import accepts_a_client
from sparkform.agent.paths import USER
from sparkform.agent.protocol import Data, Query, decode
from sparkform.agent.system import Failure, format_size, run, tail
from sparkform.agent.systemd import is_up
from sparkform.resources.units.host.prestart import MEMORY_SECONDS
from sparkform.verbs.bench.host.measuring import InPlaceOfService

_STEP = re.compile(r"benchmark (\d+)/(\d+): starting")


class ReadUsage(Query[str]):
    program: str

    def run(self) -> str:
        if not Path(self.program).exists():
            raise Failure("its build has no llama-bench; add one to the `prebuilt` folder")
        return run(self.program, "--help", timeout=60, **_unprivileged()).stdout


class SweepTest(Data):
    """From llama-bench's own record."""

    n_prompt: int
    n_gen: int
    n_depth: int
    avg_ts: float


class Sweep(InPlaceOfService[list[SweepTest]]):
    argv: list[str]
    env: dict[str, str]
    # The model's.
    files: list[str]
    workers: list[str]
    claim: int

    def unit_properties(self) -> tuple[str, ...]:
        return "OOMScoreAdjust=1000", "LimitMEMLOCK=infinity", "NoNewPrivileges=yes"

    def run(self, progress: Progress) -> list[SweepTest]:
        with self.service_stopped(progress), ExitStack() as stack:
            _await_room(progress, self.claim, self.workers)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            folder.chmod(0o755)
            # Through descriptors, since the model's folders may be closed to the engines' user.
            opened = [stack.enter_context(Path(file).open("rb")).fileno() for file in self.files]
            # llama-bench reads a comma as a list.
            names = [folder / Path(file).name.replace(",", "_") for file in self.files]
            for name, descriptor in zip(names, opened, strict=True):
                name.symlink_to(f"/proc/self/fd/{descriptor}")
            results, log = folder / "results", folder / "log"
            child = subprocess.Popen(
                [*self.argv, "--model", names[0]],
                stdout=stack.enter_context(results.open("w")),
                stderr=stack.enter_context(log.open("w")),
                env=os.environ | self.env,
                pass_fds=opened,
                **_unprivileged(),
            )
            stack.enter_context(child)
            stack.callback(child.kill)
            while child.poll() is None:
                if not is_held_by(self.run_id):
                    raise Failure("the run that asked for it has ended")
                if is_up(self.unit):
                    raise Failure("the service was started meanwhile")
                steps = _STEP.findall(log.read_text(errors="replace"))
                progress("test {} of {}".format(*steps[-1]) if steps else "starting")
                time.sleep(0.2)
            if child.returncode:
                said = tail(log.read_text(errors="replace"))
                raise Failure(f"llama-bench ended with status {child.returncode}", said)
            lines = results.read_text(errors="replace").splitlines()
            return [decode(SweepTest, json.loads(n), strict=False) for n in lines if n[:1] == "{"]


def _await_room(progress: Progress, claim: int, workers: list[str]) -> None:
    deadline = time.monotonic() + MEMORY_SECONDS
    while (available := meminfo()["MemAvailable"]) < claim:
        progress("waiting for memory")
        if time.monotonic() > deadline:
            holders = describe_holders()
            needed, free = format_size(claim), format_size(available)
            raise Failure(f"it needs {needed}, and only {free} came free: {holders}")
        time.sleep(0.5)
    # llama-bench aborts on a worker that has yet to let go of the service.
    while not all(map(accepts_a_client, workers)):
        progress("waiting for its workers")
        if time.monotonic() > deadline:
            raise Failure("a worker does not answer")
        time.sleep(0.5)


def _unprivileged() -> dict[str, Any]:
    user = pwd.getpwnam(USER)
    groups = os.getgrouplist(USER, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
