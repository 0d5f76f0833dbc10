"""Run the agent's real code as if on a host: the standard library leads only to the fake one.

Its files are under a folder, its sockets on one loopback address, and the `FakeHost` answers its
commands. Nothing here names a module of the agent's, so those can move.
"""

import builtins
import errno
import io
import os
import pwd
import re
import socket
import subprocess
import sys
import time
from functools import partial, wraps
from importlib import import_module
from select import select
from types import SimpleNamespace

from support.fake import wire

# The fake host's side of this process. With no root, as while it imports, paths are left alone.
here = SimpleNamespace(root="", clock=0)
_SHARED = "/dev/null", "/proc/self/fd/"
_OF_ONE_PATH = (
    "stat lstat open listdir mkdir rmdir unlink remove chmod utime access truncate chdir "
    "listxattr getxattr setxattr"
)
_NOT_DONE = "chown fchown lchown seteuid setegid setgroups initgroups fsync posix_fallocate sync"
_STARTS_A_PROGRAM = {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system", "os.fork"}
_CHANGES_A_FILE = {"os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.chmod", "os.truncate"}
# A longer sleep waits for something slow, so the clock jumps over it.
_LONG_SLEEP = 0.5


def prepare():
    """First the patches, since some modules take their own reference to a function."""
    _move_files()
    _replace_the_system()
    socket.socket = _Socket
    import ssl
    import zipfile

    load = ssl.SSLContext.load_cert_chain
    ssl.SSLContext.load_cert_chain = lambda context, path: load(context, real(path))
    # Quicker, and a fake host has no authorities to trust.
    ssl.SSLContext.load_default_certs = lambda context, purpose=None: None

    from sparkform.agent.bundle import agent_zip, sources

    for name in (*sources(), "tempfile", "traceback", "encodings.idna", "concurrent.futures"):
        import_module(name)
    # A fake host runs the modules that are imported here, and never its zip.
    import_module("sparkform.agent.bytecode").with_bytecode = bytes
    here.main = compile(zipfile.ZipFile(io.BytesIO(agent_zip())).read("__main__.py"), "", "exec")


def run(argv, **facts):
    vars(here).update(facts)
    os.chdir("/")
    sys.addaudithook(_refuse_escapes)
    sys.argv = ["onhost.pyz", *argv]
    exec(here.main, {})


def real(path):
    if not here.root or path is None or isinstance(path, int):
        return path
    text = os.fsdecode(path)
    is_left = not text.startswith("/") or text.startswith((here.root, *_SHARED))
    return text if is_left else here.root + text


def localized(text, root, address):
    """Word it for a real program that takes part, as HAProxy does."""
    text = re.sub(r"(?<![\w/])(?=/(run|etc)/sparkform)", root, text)
    return re.sub(r"\b(127\.0\.0\.1|0\.0\.0\.0)\b", address, text)


def _ask(verb, **arguments):
    return wire.call(here.door, verb, **arguments)


def _refuse_escapes(event, arguments):
    """The tests may run as root, so whatever the patches miss must fail."""
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    is_outside = (is_write or event in _CHANGES_A_FILE) and real(arguments[0]) != arguments[0]
    if is_outside or event in _STARTS_A_PROGRAM:
        raise RuntimeError(f"the sandbox has no stand-in for {event} {arguments[0]}")


def _move_files():
    def moved(function, paths=1):
        @wraps(function)
        def on_the_host(*arguments, **options):
            try:
                return function(*map(real, arguments[:paths]), *arguments[paths:], **options)
            except OSError as error:
                if isinstance(error.filename, str):
                    error.filename = error.filename.removeprefix(here.root)
                raise

        return on_the_host

    for name in _OF_ONE_PATH.split():
        setattr(os, name, moved(getattr(os, name)))
    for name in ("rename", "replace", "link", "symlink"):
        setattr(os, name, moved(getattr(os, name), paths=2))
    io.open = builtins.open = moved(open)
    read_link, scan = moved(os.readlink), moved(os.scandir)
    os.readlink = lambda path, **options: read_link(path, **options).removeprefix(here.root)
    os.scandir = lambda path=".": _Listing(scan(path))
    os.statvfs = lambda path: SimpleNamespace(
        f_bavail=here.free_disk // 4096, f_bfree=0, f_blocks=2**30, f_frsize=4096
    )


class _Listing:
    def __init__(self, entries):
        self._entries, self.close = entries, entries.close

    def __iter__(self):
        return self

    def __next__(self):
        return _Entry(next(self._entries))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Entry:
    def __init__(self, entry):
        self._entry, self.path = entry, entry.path.removeprefix(here.root)

    def __getattr__(self, name):
        return getattr(self._entry, name)

    def __fspath__(self):
        return self.path


def _replace_the_system():
    def users():
        with open("/etc/passwd") as file:  # noqa: PTH123 - pathlib is not to be imported yet.
            rows = [line.rstrip().split(":") for line in file]
        return [pwd.struct_passwd((*r[:2], int(r[2]), int(r[3]), *r[4:])) for r in rows]

    def sleep(seconds):
        is_long = seconds >= _LONG_SLEEP
        here.clock += seconds if is_long else 0
        rest(0.02 if is_long else seconds / 5)

    for name in _NOT_DONE.split():
        setattr(os, name, lambda *arguments, **options: None)
    rest, now, system = time.sleep, time.monotonic, os.uname()
    time.sleep, time.monotonic = sleep, lambda: now() + here.clock
    wall = time.time
    time.time = lambda: wall() + here.clock
    pwd.getpwall = users
    pwd.getpwnam = lambda name: {user.pw_name: user for user in users()}[name]
    pwd.getpwuid = lambda uid: {user.pw_uid: user for user in users()}[uid]
    os.getuid = os.geteuid = lambda: getattr(here, "uid", 0)
    own = os.getpid
    os.getpid, os.getppid = lambda: getattr(here, "pid", None) or own(), lambda: here.parent
    os.uname = lambda: os.uname_result((system[0], getattr(here, "name", ""), *system[2:]))
    os.kill = os.killpg = lambda pid, number: _ask("signal", pid=pid, number=number)
    socket.gethostname = socket.getfqdn = lambda *_: here.name
    socket.if_nametoindex = partial(_fail, errno.ENODEV)
    subprocess.Popen = _Command


def _fail(number, *_):
    raise OSError(number, os.strerror(number))


class _Command:
    """Stands for `subprocess.Popen`. Its output and errors come as one, at its end."""

    pid = 0

    def __class_getitem__(cls, item):
        return cls

    def __init__(self, argv, cwd=None, **options):
        self.args, self.returncode, self._output = argv, None, ""
        self._line = wire.ask(here.door, "command", argv=list(argv), cwd=cwd)

    @property
    def stdout(self):
        return io.StringIO(self.communicate()[0])

    def wait(self, timeout=None):
        if self.returncode is None:
            self.returncode, self._output = wire.reply(self._line)
            self._line.close()
        return self.returncode

    def poll(self):
        is_over = self.returncode is not None or select([self._line], [], [], 0)[0]
        return self.wait() if is_over else None

    def communicate(self, input=None, timeout=None):
        self.wait()
        return self._output, None

    def kill(self):
        self.returncode = -9

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()


class _Socket(socket.socket):
    """Every address of a fake host stands for its one on loopback, and no other is reached."""

    _is_bound = _is_to_a_program = False

    def bind(self, place):
        if self.family == socket.AF_UNIX:
            return super().bind(real(place))
        if place[0] not in ("", "0.0.0.0") and self._found(place[0]) != here.address:
            _fail(errno.EADDRNOTAVAIL)
        self._is_bound = True
        return super().bind((here.address, place[1]))

    def connect(self, place):
        if self.family == socket.AF_UNIX:
            self._is_to_a_program = place != here.door
            return super().connect(real(place) if self._is_to_a_program else place)
        address = self._found(place[0]) or _fail(errno.ENETUNREACH)
        if not self._is_bound:
            self.bind(("", 0))
        return super().connect((address, place[1]))

    def accept(self):
        connection, peer = super().accept()
        is_local = self.family == socket.AF_UNIX
        return connection, peer if is_local else (_ask("lan_address_of", real=peer[0]), peer[1])

    def sendall(self, data):
        if self._is_to_a_program:
            data = localized(data.decode(), here.root, here.address).encode()
        return super().sendall(data)

    def sendto(self, data, place):
        if self.family == socket.AF_UNIX:
            return _ask("note", entry=data.decode())
        return _fail(errno.EPERM) if here.is_filtered else len(data)

    @staticmethod
    def _found(address):
        return here.address if address == "127.0.0.1" else _ask("route", address=address)
