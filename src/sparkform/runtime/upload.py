"""Bring a file to the controller, and send one to a host. Both go on from what has arrived."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import gevent

from sparkform.agent.download import File, download
from sparkform.agent.protocol import Request
from sparkform.agent.system import Failure, exclusively
from sparkform.agent.web import Source
from sparkform.runtime.progress import Meter
from sparkform.runtime.pyinfra_internals import run_command
from sparkform.runtime.remote import Remote
from sparkform.runtime.run import Refusal


def download_here(remote: Remote, source: Source, file: File, target: Path) -> None:
    meter, partial = Meter(remote, file.name), target.with_suffix(".partial")
    with exclusively(target.with_suffix(".lock")):
        if target.exists() and target.stat().st_size == file.size:
            return
        try:
            download(
                source,
                file,
                partial,
                lambda done: meter.show("downloading to the controller", done, file.size),
                meter.show,
            )
        except Failure as failure:
            raise Refusal(str(failure)) from None
        partial.replace(target)


def upload(remote: Remote, local: Path, target: str, start: int, file: File) -> None:
    """pyinfra's own upload cannot resume, and under sudo passes through /tmp."""
    script = f"umask 022; f={shlex.quote(target)}; "
    script += f'mkdir -p "${{f%/*}}" && truncate --size={start} "$f" && cat >>"$f" && sync "$f"'
    meter = Meter(remote, file.name)
    stall = gevent.Timeout(Request.limit_seconds, TimeoutError("the host stopped taking it"))

    def chunks() -> Iterator[bytes]:
        with local.open("rb") as content:
            content.seek(start)
            while chunk := content.read(2**20):
                yield chunk
                meter.show("uploading", content.tell(), file.size)
                stall.cancel()
                stall.start()

    try:
        with stall:
            succeeded, said = run_command(remote.host, script, chunks(), sudo=True, seconds=None)
        if not succeeded:
            raise OSError(said)
    except OSError as error:
        cause = f"the upload of {file.name} broke off, and a rerun resumes it"
        raise Refusal(f"{cause}: {error}") from None
