"""Images for apps: Debian's real Prometheus, and small programs in Python."""

import json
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
