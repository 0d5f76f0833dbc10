"""Images for apps: Debian's real Prometheus, and small programs in Python."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path
from urllib.parse import quote

from sparkform.lab.cache import cached
from sparkform.lab.image import image as lab_image
from support.containers import python_files, shell_files
from support.registry import layer

NOTES_PORT = 8080
# As in Prometheus's own image.
PROMETHEUS = {
    "User": "nobody",
    "WorkingDir": "/prometheus",
    "Entrypoint": ["/bin/prometheus"],
    "Cmd": ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"],
}
PYTHON = {"Env": ["PATH=/bin", "PYTHONHOME=/"], "Entrypoint": ["python3", "/app/main.py"]}
# Takes the place of a chat page: it is healthy while the gateway takes its key.
CHAT_PAGE = b"""
import os, urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        asked = urllib.request.Request(os.environ["OPENAI_API_BASE_URL"] + "/models", None, key)
        models = urllib.request.urlopen(asked).read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(models)

HTTPServer(("0.0.0.0", 8080), Page).serve_forever()
"""
_START_POSTGRES = """#!/bin/sh
while [ -e /control/hold ]; do sleep 0.2; done
[ -e /data/PG_VERSION ] || BIN/initdb --no-sync --no-locale /data
exec BIN/postgres -D /data --config-file=/etc/postgresql/server.conf
"""
# It gives up if its database is not there. Each start adds a row, and it serves their count.
POSTGRES_CLIENT = b"""
import socket, struct
from http.server import HTTPServer, SimpleHTTPRequestHandler

def send(kind, body):
    database.sendall(kind + struct.pack("!i", len(body) + 4) + body)
    while (head := struct.unpack("!ci", replies.read(5))) and (body := replies.read(head[1] - 4)):
        assert head[0] != b"E", body
        if head[0] == b"D":
            open("starts", "wb").write(body[6:])
        if head[0] == b"Z":
            return

database = socket.create_connection(("db", 5432))
replies = database.makefile("rb")
send(b"", struct.pack("!hh", 3, 0) + b"user\\0postgres\\0\\0")
send(b"Q", b"create table if not exists starts (); insert into starts default values\\0")
send(b"Q", b"select count(*) from starts\\0")
HTTPServer(("0.0.0.0", 8080), SimpleHTTPRequestHandler).serve_forever()
"""


@cache
def prometheus_layer():
    def unpack(folder):
        folder.mkdir(exist_ok=True)
        subprocess.run(["apt-get", "download", "prometheus"], cwd=folder, check=True)
        subprocess.run(["dpkg", "--extract", *folder.glob("*.deb"), folder], check=True)

    program = cached("prometheus", unpack) / "usr/bin/prometheus"
    accounts = b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"
    return layer(shell_files() | {"bin/prometheus": program.read_bytes(), "etc/passwd": accounts})


@cache
def postgres_layer():
    """Debian's server, with a shell and the libraries that they load."""

    def unpack(folder):
        def run(*argv):
            return subprocess.check_output(argv, cwd=folder, text=True)

        folder.mkdir(exist_ok=True)
        server = re.search(r"Depends: (postgresql-\d+)", run("apt-cache", "depends", "postgresql"))
        packages, new = set(), {server[1], "dash", "coreutils"}
        while new:
            packages |= new
            named = re.findall(r"Depends: (z?lib\S+)", run("apt-cache", "depends", *new))
            new = {name for name in named if "llvm" not in name} - packages
        run("apt-get", "download", *packages)
        for package in folder.glob("*.deb"):
            run("dpkg", "--extract", package, folder)
            package.unlink()

    top = cached("postgresql", unpack)
    (home,) = top.glob("usr/lib/postgresql/*")
    programs = [home / "bin/postgres", home / "bin/initdb"]
    kept = [*programs, *home.glob("lib/*.so"), *top.glob("usr/share/postgresql/**/*")]
    files = {str(path.relative_to(top)): path for path in kept if path.is_file()}
    for name, program in (("sh", "dash"), ("sleep", "sleep")):
        programs.append(files.setdefault(f"bin/{name}", next(top.glob(f"**/bin/{program}"))))
    libraries = {path.name: path for path in top.glob("**/lib/*-linux-gnu/*.so*")}
    for name in re.findall(r"[\w+.-]+\.so[\d.]*", _loaded_by(programs, libraries.values())):
        places = ("lib", "lib64") if name.startswith("ld-") else ("lib",)
        files |= {f"{at}/{name}": libraries[name] for at in places if name in libraries}
    accounts = b"root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\n"
    start = _START_POSTGRES.replace("BIN", f"/{home.relative_to(top)}/bin").encode()
    own = {"etc/passwd": accounts, "bin/start": start}
    return layer({name: path.read_bytes() for name, path in files.items()} | own)


def _loaded_by(programs, libraries):
    """The loader of the same packages lists them, whatever this machine has installed."""
    loader = next(path for path in libraries if path.name.startswith("ld-linux"))
    folders = ":".join({str(path.parent) for path in libraries})
    asked = ([loader, "--library-path", folders, "--list", program] for program in programs)
    return "".join(subprocess.check_output(argv, text=True) for argv in asked)


@cache
def python_layer(program):
    return layer(python_files() | {"app/main.py": program, "app/data/seed": b"from the image"})


def query(host, expression, at=""):
    """What Prometheus gives for it; None if it does not answer."""
    url = f"127.0.0.1:9090/api/v1/query?query={quote(expression)}&time={at}"
    reply = host.run(f"curl -sf '{url}'", check=False).stdout
    return json.loads(reply)["data"]["result"] if reply else None


def publish_notes(registry, version=1):
    """Version 0 empties its table and is never healthy, as a migration that goes wrong is."""
    image, program = f"lab/notes:{version}", Path(__file__).with_name("notes_app.py").read_bytes()
    files = [python_layer(program), _sqlite_layer(), layer({"app/version": b"%d" % version})]
    registry.publish(image, files, **PYTHON)
    keys = {"image": f"{registry.name}/{image}", "port": NOTES_PORT, "memory": "100 MiB"}
    return keys | {"health": "/", "volumes": {"data": "/app/data"}}


def notes_at(host, note=""):
    """All of the notes, with this one added; None if the app does not answer."""
    reply = host.run(f"curl -sf -m 10 127.0.0.1:{NOTES_PORT}/{note}", check=False).stdout
    return json.loads(reply) if reply else None


@cache
def _sqlite_layer():
    (library,) = lab_image(print).glob("usr/lib/*-linux-gnu/libsqlite3.so.0")
    return layer({f"lib/{library.name}": library.read_bytes()})
