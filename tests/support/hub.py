"""A Hugging Face Hub and a forward proxy for tests. Both record their requests."""

import hashlib
import io
import json
import math
import re
import select
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path, PurePosixPath
from socketserver import TCPServer, ThreadingMixIn
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

CHUNK = 64 * 1024
LFS_SUFFIXES = (".gguf", ".safetensors")
# Storage sends no file longer than this in one piece.
LONGEST_UNRANGED = 50 * 10**9
REPO = r"(?P<repo>[^/]+/[^/]+)"
REVISION = r"(?P<revision>[^/]+)"
ROUTES = {
    "info": rf"/api/models/{REPO}(?:/revision/{REVISION})?",
    "tree": rf"/api/models/{REPO}/tree/{REVISION}",
    "auth_check": rf"/api/models/{REPO}/auth-check",
    "resolve": rf"/{REPO}/resolve/{REVISION}/(?P<path>.+)",
}


class Request(NamedTuple):
    listener: str  # "hub", "cdn" or "proxy"
    method: str
    path: str
    headers: object  # An email.message.Message, so names match in any case.
    client: str


class Unhashed(NamedTuple):
    """A file too long to hash. The Hub gives it this digest, so only its header is of use."""

    path: Path
    digest: str


class Blob:
    def __init__(self, path, content):
        content, digest = content if isinstance(content, Unhashed) else (content, None)
        self.content = content
        self.size = content.stat().st_size if isinstance(content, Path) else len(content)
        self.is_lfs = path.endswith(LFS_SUFFIXES)
        with self.open() as file:
            if self.is_lfs:
                self.etag = digest or hashlib.file_digest(file, "sha256").hexdigest()
                stored = (
                    "version https://git-lfs.github.com/spec/v1\n"
                    f"oid sha256:{self.etag}\nsize {self.size}\n"
                ).encode()
            else:
                stored = file.read()
        blob_id = hashlib.sha1(b"blob %d\0%b" % (len(stored), stored)).hexdigest()
        self.entry = {"type": "file", "path": path, "size": self.size, "oid": blob_id}
        if self.is_lfs:
            self.entry["lfs"] = {"oid": self.etag, "size": self.size, "pointerSize": len(stored)}
        else:
            self.etag = blob_id

    def open(self):
        content = self.content
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


class Hub:
    """Serves at `url`, and redirects LFS files to signed addresses at `cdn_url`.

    Faults may be set at any time. Their offsets count from a file's start, whatever the Range.
    """

    def __init__(self, bind="127.0.0.1", port=0):
        self.requests = []
        self.bytes_served = 0
        self.stall_after = None  # Hold every transfer at this offset, until set back to None.
        self.truncate_after = None  # Hang up on the next transfer that crosses this offset.
        self.corrupt = False  # Invert the last byte of each file, which spares a GGUF's header.
        self.ignore_range = False
        self.rate = None  # Bytes a second, on each connection.
        self.failures = []
        self.clock = time.monotonic
        self.limited_until = {}
        self.signing_key = 0  # Change it, and every address signed so far has expired.
        # As some mirrors do: answer HEAD with this status, sign for one method, or lack a route.
        self.head_status = None
        self.signs_method = False
        self.has_auth_check = True
        self.renamed = {}
        self.commits = {}
        self.branches = {}
        self.tokens = {}
        self.lfs = {}
        self.lock = threading.Lock()
        self.listeners = [
            Listener(name, bind, HubHandler, self, at) for name, at in (("hub", port), ("cdn", 0))
        ]
        self.url, self.cdn_url = (listener.url for listener in self.listeners)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for listener in self.listeners:
            listener.close()

    def publish(self, repo, files, *, branch="main", token=None, commit=None):
        """Move a branch to a new commit holding just these files. A token gates the repository."""
        blobs = {path: Blob(path, content) for path, content in files.items()}
        history = self.commits.setdefault(repo, {})
        summary = [repo, len(history), [blob.entry for blob in blobs.values()]]
        commit = commit or hashlib.sha1(json.dumps(summary).encode()).hexdigest()
        history[commit] = blobs
        self.lfs.update({blob.etag: blob for blob in blobs.values() if blob.is_lfs})
        self.branches[repo, branch] = commit
        self.tokens[repo] = token
        return commit

    def fail_next(self, status, times=1):
        """Answer the next requests, to either listener, with this status."""
        self.failures += [status] * times

    def limit(self, bucket, seconds):
        """Use up the quota of `api` or `resolvers`, whose window ends in so many seconds."""
        self.limited_until[bucket] = self.clock() + seconds

    def squash(self, repo):
        """Delete all of its history but what a branch points to."""
        heads = {commit for (name, _), commit in self.branches.items() if name == repo}
        self.commits[repo] = {commit: self.commits[repo][commit] for commit in heads}

    def resolver_requests(self):
        return [request for request in self.requests if "/resolve/" in request.path]

    def reset_counts(self):
        with self.lock:
            self.requests.clear()
            self.bytes_served = 0


class Proxy:
    """An HTTP forward proxy. It answers 403 for any target but the URLs or addresses in `allow`."""

    def __init__(self, bind="127.0.0.1", allow=()):
        self.requests = []
        self.allowed = {target.split("://")[-1].rstrip("/") for target in allow}
        self.listener = Listener("proxy", bind, ProxyHandler, self)
        self.url = self.listener.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.close()


class Listener(ThreadingMixIn, HTTPServer):
    daemon_threads = True
    request_queue_size = 64
    server_bind = TCPServer.server_bind  # HTTPServer's own waits on reverse DNS.

    def __init__(self, name, bind, handler, owner, port=0):
        super().__init__((bind, port), handler)
        self.name, self.owner = name, owner
        self.url = f"http://{bind}:{self.server_address[1]}"
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        request = self.command, self.path, self.headers, self.client_address[0]
        self.server.owner.requests.append(Request(self.server.name, *request))
        with suppress(ConnectionError):
            self.answer()

    do_HEAD = do_POST = do_CONNECT = do_GET

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        # One request a connection, so that none outlives its listener.
        standard = {"Connection": "close", "Content-Length": len(body)}
        for name, value in (standard | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class HubHandler(Handler):
    def answer(self):
        self.hub = hub = self.server.owner
        with hub.lock:
            failure = hub.failures.pop(0) if hub.failures else None
        target = urlsplit(self.path).path
        bucket = "api" if target.startswith("/api/") else "resolvers"
        if failure:
            return self.too_many(bucket, 1) if failure == 429 else self.reply(failure)
        if self.server.name == "cdn":
            return self.storage(hub.lfs.get(target.removeprefix("/")))
        if (left := hub.limited_until.get(bucket, -math.inf) - hub.clock()) > 0:
            return self.too_many(bucket, int(left))
        if self.command == "HEAD" and hub.head_status:
            return self.reply(hub.head_status)
        if target.endswith("/auth-check") and not hub.has_auth_check:
            return self.reply(404)
        for old, new in hub.renamed.items():
            if f"/{old}/" in f"{target}/":
                return self.reply(307, {"Location": self.path.replace(old, new, 1)})
        for route, pattern in ROUTES.items():
            if match := re.fullmatch(pattern, target):
                parts = {key: unquote(part) for key, part in match.groupdict().items() if part}
                return self.dispatch(getattr(self, route), **parts)
        return self.reply(404)

    def too_many(self, bucket, seconds):
        policy = f'"fixed window";"{bucket}";q=3000;w=300'
        self.reply(429, {"RateLimit": f'"{bucket}";r=0;t={seconds}', "RateLimit-Policy": policy})

    def terms(self):
        """What an address is signed for. With no range among them, it serves any."""
        terms = {"key": str(self.hub.signing_key), "range": self.headers["Range"]}
        terms["method"] = self.hub.signs_method and self.command
        return {name: value for name, value in terms.items() if value}

    def storage(self, blob):
        signed, asked = parse_qs(urlsplit(self.path).query), self.terms()
        if wrong := [name for name in signed if signed[name] != [asked.get(name)]]:
            return self.reply(403, body=f"Auth failed: invalid {wrong[0]}".encode())
        if not blob:
            return self.reply(404)
        if blob.size > LONGEST_UNRANGED and self.command == "GET" and "range" not in asked:
            return self.reply(400)
        return self.send_blob(blob, {})

    def may_read(self, repo):
        token = self.hub.tokens[repo]
        return not token or self.headers["Authorization"] == f"Bearer {token}"

    def dispatch(self, route, repo, revision="main", **path):
        if repo not in self.hub.commits:
            if "Authorization" in self.headers:
                return self.refuse(404, "RepoNotFound", "Repository not found")
            # The real Hub sends no code here, but the client infers it only from an https URL.
            return self.refuse(401, "RepoNotFound", "Invalid username or password.")
        commit = self.hub.branches.get((repo, revision), revision)
        if commit not in self.hub.commits[repo]:
            return self.refuse(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        if route in (self.resolve, self.auth_check) and not self.may_read(repo):
            status = 403 if "Authorization" in self.headers else 401
            return self.refuse(status, "GatedRepo", f"Access to model {repo} is restricted.")
        return route(repo, commit, self.hub.commits[repo][commit], **path)

    def info(self, repo, commit, blobs):
        gated = "manual" if self.hub.tokens[repo] else False
        siblings = [{"rfilename": path} for path in blobs]
        self.send_json({"id": repo, "sha": commit, "gated": gated, "siblings": siblings})

    def tree(self, repo, commit, blobs):
        folders = {str(folder) for path in blobs for folder in PurePosixPath(path).parents[:-1]}
        entries = [{"type": "directory", "path": path, "oid": commit} for path in sorted(folders)]
        for blob in blobs.values():
            is_masked = blob.is_lfs and not self.may_read(repo)
            masked = {"lfs": blob.entry["lfs"] | {"oid": "*" * 64}} if is_masked else {}
            entries.append(blob.entry | masked)
        recursive = parse_qs(urlsplit(self.path).query.lower()).get("recursive") == ["true"]
        self.send_json([entry for entry in entries if recursive or "/" not in entry["path"]])

    def auth_check(self, repo, commit, blobs):
        self.reply(200)

    def resolve(self, repo, commit, blobs, path):
        blob = blobs.get(path)
        headers = {"X-Repo-Commit": commit}
        if blob is None:
            self.refuse(404, "EntryNotFound", "Entry not found")
        elif blob.is_lfs:
            headers |= {"X-Linked-Etag": f'"{blob.etag}"', "X-Linked-Size": blob.size}
            address = f"{self.hub.cdn_url}/{blob.etag}?{urlencode(self.terms())}"
            self.reply(302, headers | {"Location": address})
        else:
            self.send_blob(blob, headers)

    def send_json(self, value):
        self.reply(200, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def refuse(self, status, code, message):
        headers = {"X-Error-Code": code, "X-Error-Message": message}
        self.reply(status, headers, json.dumps({"error": message}).encode())

    def send_blob(self, blob, headers):
        status, start, end = 200, 0, blob.size
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if span and not self.hub.ignore_range:
            status, start, end = 206, int(span[1]), min(int(span[2] or end) + 1, end)
            if start >= end:
                self.reply(416, {"Content-Range": f"bytes */{blob.size}"})
                return
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{blob.size}"
        headers |= {"Accept-Ranges": "bytes", "ETag": f'"{blob.etag}"'}
        self.reply(status, headers | {"Content-Length": end - start})
        if self.command == "GET":
            with self.hub.lock:
                if self.hub.truncate_after is not None and start <= self.hub.truncate_after < end:
                    end, self.hub.truncate_after = self.hub.truncate_after, None
            self.stream(blob, start, end)

    def stream(self, blob, position, end):
        # A small buffer keeps the count close to what a client that hangs up has received.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHUNK)
        with blob.open() as file:
            file.seek(position)
            due = time.monotonic()
            while position < end and not self.server.closed.is_set():
                stall = self.hub.stall_after
                size = min(CHUNK, (end if stall is None else min(end, stall)) - position)
                if size <= 0:
                    if select.select([self.connection], [], [], 0.02)[0]:
                        return  # The client has hung up.
                    continue
                chunk = bytearray(file.read(size))
                position += size
                if self.hub.corrupt and position == blob.size:
                    chunk[-1] ^= 0xFF
                with self.hub.lock:  # Before the write, or a client could finish and look first.
                    self.hub.bytes_served += size
                self.wfile.write(chunk)
                if rate := self.hub.rate:
                    # A client that paused earns little credit.
                    due = max(due, time.monotonic() - 0.05) + size / rate
                    self.server.closed.wait(due - time.monotonic())


class ProxyHandler(Handler):
    rbufsize = 0  # What follows the headers must stay in the socket, to be relayed.

    def answer(self):
        target = urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
        address = target.hostname, target.port or 80
        if not {address[0], f"{address[0]}:{address[1]}"} & self.server.owner.allowed:
            self.reply(403)
            return
        self.close_connection = True
        with socket.create_connection(address) as origin:
            if self.command == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                path = target._replace(scheme="", netloc="").geturl()
                lines = [f"{self.command} {path} HTTP/1.1", "Connection: close"]
                lines += [
                    f"{name}: {value}"
                    for name, value in self.headers.items()
                    if not name.lower().startswith(("connection", "proxy-"))
                ]
                origin.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
            self.relay({origin: self.connection, self.connection: origin})

    def relay(self, peer_of):
        while not self.server.closed.is_set():
            for source in select.select(list(peer_of), [], [], 0.1)[0]:
                if not (data := source.recv(CHUNK)):
                    return
                peer_of[source].sendall(data)
