"""Start Python programs in a moment, by forking a process that has done their imports."""

import _socket
import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module

# By name, since gevent replaces them in the controller's process.
from os import fork
from select import select
from signal import signal as handle


@contextmanager
def forking(module, path, *flags, **env):
    """Serve at `path`. The module has `prepare()`, and `run(**order)` for each fork."""
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        argv = [sys.executable, *flags, "-m", __name__, module, str(listener.fileno())]
        env = os.environ | env | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        options = {"pass_fds": [listener.fileno()], "env": env, "start_new_session": True}
        server = subprocess.Popen(argv, stdin=subprocess.PIPE, **options)
    with server:
        yield str(path)


class Fork:
    """Much as `subprocess.Popen`. `files` gives the descriptor for each of the fork's numbers."""

    def __init__(self, path, files, env, **order):
        self.returncode, self._line = None, socket.socket(socket.AF_UNIX)
        self._line.connect(path)
        sent = {"numbers": list(files), "env": dict(env), "order": order}
        socket.send_fds(self._line, [json.dumps(sent, default=str).encode()], list(files.values()))
        self.pid = int(self._line.recv(10))

    def wait(self, timeout=None):
        if self.returncode is None:
            self._line.settimeout(timeout)
            # Only looked at, since several threads may wait.
            status = self._line.recv(1, socket.MSG_PEEK)
            self.returncode = status[0] if status else -signal.SIGKILL
        return self.returncode

    def poll(self):
        return self.wait() if select([self._line], [], [], 0)[0] else None

    def send_signal(self, number):
        if not select([self._line], [], [], 0)[0]:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._line.close()


def _serve(module, listener):
    module.prepare()
    # A fork is brief, and a collection would have it copy every page.
    gc.disable()
    handle(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select([sys.stdin, listener], [], [])[0]:
        line = _socket.socket(fileno=listener._accept()[0])
        if not fork():
            listener.close()
            _run(module, line)
        line.close()


def _run(module, line):
    handle(signal.SIGCHLD, signal.SIG_DFL)
    handle(signal.SIGINT, signal.default_int_handler)
    text, files, *_ = socket.recv_fds(line, 2**20, 8)
    sent, status = json.loads(text), 1
    try:
        # Out of the way of the numbers that the fork is to have.
        line = _socket.socket(fileno=os.dup2(line.detach(), 200, inheritable=False))
        files = [os.dup2(file, 201 + n, inheritable=False) for n, file in enumerate(files)]
        for number, file in zip(sent["numbers"], files, strict=True):
            os.dup2(file, number)
        os.environ.clear()
        os.environ.update(sent["env"])
        line.sendall(b"%10d" % os.getpid())
        module.run(**sent["order"])
        status = 0
    except SystemExit as end:
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
        else:
            status = end.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
            line.sendall(bytes([status]))
        os._exit(0)


if __name__ == "__main__":
    end_group = os.killpg
    try:
        _serve(import_module(sys.argv[1]), _socket.socket(fileno=int(sys.argv[2])))
    except BaseException:
        traceback.print_exc()
    # The tests have ended. This process leads its group, which holds only its forks.
    end_group(os.getpid(), signal.SIGKILL)
