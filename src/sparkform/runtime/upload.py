"""Bring a file to the controller, and send one to a host. Both go on from what has arrived."""

from pathlib import Path

from paramiko import SSHException
from pyinfra.api import QuoteString, StringCommand

from sparkform.agent.download import File, download
from sparkform.agent.protocol import Request
from sparkform.agent.system import Failure, exclusively
from sparkform.agent.web import Source
from sparkform.runtime.progress import Meter
from sparkform.runtime.pyinfra_internals import open_channel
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
    script = StringCommand(
        *("umask 022; f=$(printf %s", QuoteString(target), ");", 'mkdir -p "${f%/*}" &&'),
        f'truncate --size={start} "$f" && cat >>"$f" && sync "$f"',
    )
    meter = Meter(remote, file.name)
    with local.open("rb") as content:
        content.seek(start)
        try:
            channel = open_channel(remote.host, script, Request.limit_seconds)
            while (chunk := content.read(2**20)) and not channel.exit_status_ready():
                channel.sendall(chunk)
                meter.show("uploading", content.tell(), file.size)
            channel.shutdown_write()
            if channel.recv_exit_status():
                raise OSError(channel.makefile_stderr().read().decode(errors="replace"))
        except (OSError, EOFError, SSHException) as error:
            raise Refusal(
                f"the upload of {file.name} broke off, and a rerun resumes it: {error}"
            ) from None
