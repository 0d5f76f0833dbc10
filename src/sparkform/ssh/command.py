"""Run a script on a host, whatever its login shell is and prints.

That shell gets one fixed line, which every dialect reads alike. The script follows on standard
input, and so does the sudo password. Marks in the output show where the script's own begins and
ends, and whether sudo let it begin at all.
"""

import re
import secrets
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Queue
from threading import Thread
from typing import IO, Any, cast

BOOTSTRAP = "/bin/bash", "--norc", "-c", 'read -r script && eval "$(printf %b "$script")"'
PIPES: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
# The first mark carries no exit status.
_BEGUN = -1


@dataclass(frozen=True)
class Sudo:
    options: tuple[str, ...] = ()
    password: str | None = field(default=None, repr=False)


def preamble(script: str, mark: str, sudo: Sudo | None) -> bytes:
    """What goes to the bootstrap before the script's own input."""
    # On one line, since `sudo -i` drops line breaks.
    script, answer = f"echo {mark}; echo {mark} >&2; eval {shlex.quote(script)}", ""
    if sudo and sudo.password is not None:
        # If sudo no longer asks, the password must not become the script's input.
        script, answer = f"sed -un /{mark}/q; {script}", f"{sudo.password}\n{mark}\n"
    if sudo:
        asking = ["-kS", "--prompt="] if answer else ["-n"]
        script = shlex.join(["sudo", "-H", *asking, *sudo.options, "sh", "-c", script])
    whole = f"(eval {shlex.quote(script)}); echo {mark}$?; echo {mark}0 >&2"
    raw = whole.encode(errors="surrogateescape")
    line = re.sub(rb"[^ -\[\]-~]", lambda found: b"\\0%03o" % ord(found[0]), raw)
    return line + f"\n{answer}".encode()


class Command:
    """`child` runs the bootstrap. If `stdin` is None, the script's input stays open."""

    def __init__(
        self, child: "subprocess.Popen[bytes]", script: str, stdin: bytes | None, sudo: Sudo | None
    ) -> None:
        self.child, self.stdin = child, cast(IO[bytes], child.stdin)
        self.status: int | None = None
        self._mark = secrets.token_hex(16)
        self._stdout = cast(IO[bytes], child.stdout)
        self._errors: Queue[bytes | None] = Queue()
        self._early: list[bytes] = []
        self._listener = Thread(target=self._listen, daemon=True)
        self._listener.start()
        first = preamble(script, self._mark, sudo) + (stdin or b"")
        self._writer = Thread(target=self._write, args=([first], stdin is not None), daemon=True)
        self._writer.start()

    @property
    def early_errors(self) -> str:
        """What ssh, the login shell and sudo have said so far, before the script."""
        return b"".join(self._early).decode(errors="replace").replace("\r", "")

    def begins(self) -> bool:
        """Wait for that. If it does not, `status` is sudo's, or None where the host was lost."""
        self.status = self._skip(self._stdout, [])
        if self.status == _BEGUN:
            self.status = None
            return True
        self._listener.join(2)
        self.end()
        return False

    def send(self, chunks: Iterable[bytes]) -> None:
        """Give it all of its input."""
        self._writer.join()
        self._write(chunks, True)

    def output(self) -> Iterator[bytes]:
        """Each line as it comes. Afterwards `status` is set, unless the host was lost."""
        for line in self._stdout:
            text, mark, status = line.partition(self._mark.encode())
            if text:
                yield text
            if mark:
                self.status = int(status)
                break
        self._stdout.close()

    def errors(self) -> Iterator[bytes]:
        return iter(self._errors.get, None)

    def end(self) -> None:
        self.child.terminate()
        self.send(())

    def _skip(self, stream: IO[bytes], skipped: list[bytes]) -> int | None:
        for line in stream:
            _, mark, status = line.partition(self._mark.encode())
            if mark:
                return int(status.strip() or _BEGUN)
            skipped.append(line)
        return None

    def _listen(self) -> None:
        with cast(IO[bytes], self.child.stderr) as stderr:
            if self._skip(stderr, self._early) == _BEGUN:
                for line in stderr:
                    text, mark, _ = line.partition(self._mark.encode())
                    if text:
                        self._errors.put(text)
                    if mark:
                        break
            self._errors.put(None)

    def _write(self, chunks: Iterable[bytes], is_all: bool) -> None:
        # A script that has stopped reading says why in its errors.
        with suppress(BrokenPipeError):
            for chunk in chunks:
                self.stdin.write(chunk)
                self.stdin.flush()
        if is_all:
            with suppress(BrokenPipeError):
                self.stdin.close()
