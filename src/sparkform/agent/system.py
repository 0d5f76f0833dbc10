"""Commands, files and locks, as every program here needs them."""

import fcntl
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# The status of a command that ran out of time, as with timeout(1).
TIMED_OUT = 124


class Failure(Exception):
    """Something the owner should read, with the log that shows it."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def run(
    *argv: str | Path, check: bool = True, timeout: float | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    try:
        done = _run_to_the_end(argv, timeout, options)
    except OSError as error:
        done = subprocess.CompletedProcess(argv, 127, str(error))
    if check and done.returncode:
        raise Failure(f"`{' '.join(map(str, argv[:3]))}` failed", tail(done.stdout))
    return done


def _run_to_the_end(
    argv: Sequence[str | Path], timeout: float | None, options: Json
) -> subprocess.CompletedProcess[str]:
    options |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    if timeout is None:
        return subprocess.run(argv, errors="replace", **options)
    child = subprocess.Popen(argv, errors="replace", start_new_session=True, **options)
    try:
        output = child.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        # It is not waited for: one that is stuck in a driver outlives even this.
        os.killpg(child.pid, signal.SIGKILL)
        said = f"{Path(argv[0]).name} timed out after {timeout:.0f} s"
        return subprocess.CompletedProcess(argv, TIMED_OUT, said)
    return subprocess.CompletedProcess(argv, child.returncode, output)


def tail(text: str, lines: int = 25) -> str:
    return "\n".join(line[:400] for line in text.splitlines()[-lines:])


def write_file(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Whole or not at all, even across a power cut; never more open than `mode`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".sparkform-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(draft).replace(path)
        flush(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


def flush(folder: Path) -> None:
    """Have the names in a folder outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, value: Json, mode: int = 0o644) -> None:
    write_file(path, json.dumps(value) + "\n", mode)


def write_note(path: Path, value: Json) -> None:
    """Write what must stop no unit, even if /run is full. Its reader bears with damage."""
    try:
        write_json(path, value)
    except OSError:
        # In the room that the last note took.
        with suppress(OSError):
            path.write_text(json.dumps(value))


def read_text(path: Path) -> str:
    """Empty for a file that is not there. Any other failure is an error, and never "absent"."""
    try:
        return path.read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def read_json(path: Path) -> Json:
    try:
        value: Json = json.loads(path.read_text())
    except FileNotFoundError:
        return {}
    return value


@contextmanager
def exclusively(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """The kernel frees the lock when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_CREAT | os.O_RDWR, 0o600)) as file:
        fcntl.flock(file, mode)
        yield


def shared(path: Path) -> AbstractContextManager[None]:
    """Any number may hold it so, while nobody holds it exclusively."""
    return exclusively(path, fcntl.LOCK_SH)


@contextmanager
def if_free(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[bool]:
    """As `exclusively`, but it never waits, and tells whether it has the lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_CREAT | os.O_RDWR, 0o600)) as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            is_held = False
        else:
            is_held = True
        yield is_held


def process_stat(pid: int | str) -> list[str]:
    """The name, then the fields of /proc/PID/stat from the state on; empty once it has died."""
    try:
        head, _, rest = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
    except OSError:
        return []
    return [] if rest.startswith("Z") else [head.partition("(")[2], *rest.split()]


def processes_in(cgroup: str) -> set[int]:
    """Find the processes whose control group matches a pattern."""
    pids = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal())
    return {pid for pid in pids if re.search(cgroup, read_text(Path(f"/proc/{pid}/cgroup")))}


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def format_size(size: float) -> str:
    if abs(size) >= 2**30:
        return f"{size / 2**30:.1f} GiB"
    return f"{size / 2**20:.0f} MiB" if abs(size) >= 2**20 or not size else f"{size / 1024:.1f} KiB"


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))
