"""Image registries for tests: Debian's real one, and a small one that asks for tokens."""

import base64
import gzip
import hashlib
import io
import json
import re
import socket
import ssl
import subprocess
import tarfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import bcrypt
import yaml

from support.rig import until
from support.servers import REGISTRY

USER, PASSWORD = "$oauthtoken", "planted-registry-password"
_LOGIN = f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
_OCI = "application/vnd.oci.image"


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def layer(files):
    """Each file's content, by its path. All are executable."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


class _Publisher:
    def publish(self, name, layers, architectures=("amd64", "arm64"), **settings):
        """With one architecture the tag names a manifest, and with more an index."""
        repository, _, tag = name.partition(":")

        def put(kind, media_type, content, version=None):
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.store(repository, kind, version or digest_of(content), media_type, content)
            return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

        def put_manifest(kind, fields, version=None):
            media_type = f"{_OCI}.{kind}.v1+json"
            content = {"schemaVersion": 2, "mediaType": media_type, **fields}
            return put("manifests", media_type, content, version)

        packed = [gzip.compress(content, 1, mtime=0) for content in layers]
        packed = [put("blobs", f"{_OCI}.layer.v1.tar+gzip", content) for content in packed]
        entries = []
        for architecture in architectures:
            platform = {"os": "linux", "architecture": architecture}
            usual = {"Entrypoint": ["/not/this"], "WorkingDir": "/app", "Env": ["PATH=/bin"]}
            rootfs = {"type": "layers", "diff_ids": list(map(digest_of, layers))}
            config = platform | {"config": usual | settings, "rootfs": rootfs}
            fields = {"config": put("blobs", f"{_OCI}.config.v1+json", config), "layers": packed}
            entries.append(put_manifest("manifest", fields) | {"platform": platform})
        if len(entries) == 1:
            return put_manifest("manifest", fields, tag)["digest"]
        return put_manifest("index", {"manifests": entries}, tag)["digest"]


class RealRegistry(_Publisher):
    """With TLS and a password."""

    def __init__(self, address, folder):
        with socket.create_server((address, 0)) as trial:
            self.endpoint = trial.getsockname()
        self.name, self.folder = "{}:{}".format(*self.endpoint), folder
        self.certificate, key = folder / "ca.crt", folder / "key.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab"
        files = "-addext", f"subjectAltName=IP:{address}", "-keyout", key, "-out", self.certificate
        subprocess.run([*request.split(), *files], check=True, capture_output=True)
        hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
        (folder / "passwords").write_text(f"{USER}:{hashed}\n")
        tls = {"certificate": str(self.certificate), "key": str(key)}
        settings = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "auth": {"htpasswd": {"realm": "lab", "path": str(folder / "passwords")}},
            "http": {"addr": self.name, "tls": tls},
        }
        (folder / "config.yml").write_text(yaml.safe_dump(settings))
        context = ssl.create_default_context(cafile=self.certificate)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )

    def start(self):
        with (self.folder / "access.log").open("a") as log:
            argv = [REGISTRY, "serve", self.folder / "config.yml"]
            self._process = subprocess.Popen(argv, stdout=log, stderr=log)
        until(self._listens, 30, 0.05)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def store(self, repository, kind, version, media_type, content):
        url = f"https://{self.name}/v2/{repository}/{kind}"
        if kind == "blobs":
            url = f"{self._send('POST', f'{url}/uploads/')['Location']}&digest={version}"
            self._send("PUT", url, content)
        else:
            self._send("PUT", f"{url}/{version}", content, media_type)

    def downloaders(self):
        """The client of each download of more than a megabyte."""
        log = (self.folder / "access.log").read_text()
        return re.findall(r'^(\S+) .*"GET \S+/blobs/\S+ \S+ 200 \d{7,} ', log, re.MULTILINE)

    def _listens(self):
        with socket.socket() as trial:
            return trial.connect_ex(self.endpoint) == 0

    def _send(self, method, url, content=b"", media_type="application/octet-stream"):
        headers = {"Authorization": _LOGIN, "Content-Type": media_type}
        with self._opener.open(
            urllib.request.Request(url, content, headers, method=method)
        ) as reply:
            return reply.headers


class TokenRegistry(_Publisher):
    """Like Docker Hub and NGC, it wants a token even of strangers. `private/` needs the login."""

    def __init__(self):
        self.content, self.requests, self.status = {}, [], None
        # Each blob's transfer breaks off after so many bytes, and has outlasted every token.
        self.outlast_after = None
        self._issue = 0
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.requests.append(self.path)
                authorization = self.headers.get("Authorization")
                status, body = registry.answer(self.path, authorization)
                if status == 200 and (
                    span := re.match(r"bytes=(\d+)-", self.headers["Range"] or "")
                ):
                    status, body = 206, body[int(span[1]) :]
                self.send_response(status)
                # NGC points an expired token at a realm that does not renew it.
                realm = "elsewhere" if authorization else "token"
                challenge = f'Bearer realm="http://{registry.name}/{realm}",service="test"'
                self.send_header("WWW-Authenticate", challenge)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if registry.outlast_after and body and "/blobs/" in self.path:
                    body, registry._issue = body[: registry.outlast_after], registry._issue + 1
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.name = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def store(self, repository, kind, version, media_type, content):
        for name in (version, digest_of(content)):
            self.content[f"/v2/{repository}/{kind}/{name}"] = content

    def answer(self, path, authorization):
        if self.status:
            return self.status, b""
        if path.startswith("/token?"):
            token = "member" if authorization == _LOGIN else "stranger"
            return 200, json.dumps({"token": f"{token}-{self._issue}"}).encode()
        admitted = ("member",) if "/private/" in path else ("member", "stranger")
        if authorization not in [f"Bearer {token}-{self._issue}" for token in admitted]:
            return 401, b""
        return (200, self.content[path]) if path in self.content else (404, b"")
