"""A terminal for prompts alone, and a typist at it."""

import fcntl
import os
import pty
import select
import termios
from threading import Thread


class Terminal:
    def __init__(self, replies):
        self.replies, self.shown = replies, ""
        self._ours, self._its = pty.openpty()

    def adopt(self):
        """In a child that has just begun a session."""
        fcntl.ioctl(self._its, termios.TIOCSCTTY, 0)

    def attend(self, child):
        Thread(target=self._answer, args=[child], daemon=True).start()

    def _answer(self, child):
        while child.returncode is None:
            if select.select([self._ours], [], [], 0.2)[0]:
                self.shown += os.read(self._ours, 4096).decode()
                for prompt, reply in self.replies.items():
                    if self.shown.endswith(prompt):
                        os.write(self._ours, f"{reply}\n".encode())
        os.close(self._ours)
        os.close(self._its)
