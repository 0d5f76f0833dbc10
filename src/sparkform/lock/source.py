"""Pin llama.cpp's source, and fetch it for hosts that cannot."""

import hashlib
import http.client
import os
import re
import subprocess
import urllib.error
from pathlib import Path

from sparkform.agent.web import STALL_SECONDS, Source, explain, is_transient, open_url
from sparkform.lock.local import cache_folder, pack_prebuilt, pin_file
from sparkform.lock.pins import FilePin, SourcePin
from sparkform.lock.unreachable import SourceUnreachable
from sparkform.spec import LlamaCpp
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import LocalPath
from sparkform.spec.sources import DEFAULT_COMMIT, UPSTREAM_REPO

_NAME = "llama.cpp"
_GIT_SETTINGS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": str(STALL_SECONDS),
    # git exits with 128 for every fault, so only its words tell them apart.
    "LC_ALL": "C",
}
_NETWORK_FAULT = re.compile(
    r"unable to access(?!.*error: 40[134])|unable to (connect|look up)|Could not resolve"
    r"|connect to host|Connection (reset|closed)|early EOF|RPC failed"
)
_NETWORK_ADVICE = "check the address and the controller's network, then rerun"


def repo_of(source: LlamaCpp) -> str:
    repo = source.repo or UPSTREAM_REPO
    return repo if isinstance(repo, str) else str(repo.path)


def local_source(source: LlamaCpp) -> Path | None:
    """The file or folder on the controller that the source is, if it is one."""
    location = source.prebuilt or source.archive
    return location.path if isinstance(location, LocalPath) else None


def local_archive(source: LlamaCpp) -> Path | None:
    return pack_prebuilt(source.prebuilt.path) if source.prebuilt else local_source(source)


def pin_source(source: LlamaCpp) -> SourcePin:
    if archive := local_archive(source):
        return SourcePin(file=pin_file(archive, _NAME))
    if isinstance(source.archive, str):
        return SourcePin(file=_pin_url(source.archive))
    return SourcePin(commit=_commit(repo_of(source), source.ref) if source.ref else DEFAULT_COMMIT)


def export_commit(repo: str, commit: str) -> Path:
    """One commit's files as an archive on the controller."""
    archive = cache_folder("source") / f"{commit}.tar.gz"
    if not archive.exists():
        clone, draft = _clone(repo, "whole"), archive.with_suffix(f".{os.getpid()}.tar.gz")
        _git(repo, clone, "fetch", "--depth=1", "origin", commit)
        _git(repo, clone, "archive", "--prefix=llama.cpp/", f"--output={draft}", commit)
        draft.replace(archive)
    return archive


def _commit(repo: str, ref: str) -> str:
    if re.fullmatch(r"[0-9a-fA-F]{40}", ref):
        return ref.lower()
    lines = _git(repo, "ls-remote", "--", repo, ref, f"{ref}^{{}}").splitlines()
    found = {name: commit for commit, name in (line.split("\t") for line in lines)}
    for prefix in ("", "refs/", "refs/tags/", "refs/heads/"):
        if commit := found.get(f"{prefix}{ref}^{{}}") or found.get(f"{prefix}{ref}"):
            return commit
    if re.fullmatch(r"[0-9a-fA-F]{4,39}", ref):
        # No server expands a short commit, so its history is fetched, without the files.
        clone = _clone(repo, "history")
        _git(repo, clone, "fetch", "--filter=tree:0", "--force", "--tags", "origin")
        history = _git(repo, clone, "rev-list", "--all").split()
        if len(matches := [commit for commit in history if commit.startswith(ref.lower())]) == 1:
            return matches[0]
    fix = "name a branch, a tag such as b9824, or a whole commit"
    raise Invalid(f"`{ref}` names no one commit of {repo}", fix, at=("ref",))


def _clone(repo: str, purpose: str) -> str:
    """The option that selects it. Unlike -C, it outranks the GIT_DIR that a git hook inherits."""
    folder = cache_folder("git") / f"{hashlib.sha256(repo.encode()).hexdigest()[:16]}-{purpose}"
    clone = f"--git-dir={folder}"
    _git(repo, clone, "init", "--bare", "--quiet")
    _git(repo, clone, "config", "remote.origin.url", repo)
    _git(repo, clone, "config", "remote.origin.fetch", "+refs/heads/*:refs/heads/*")
    return clone


def _git(repo: str, *arguments: str) -> str:
    environment = os.environ | _GIT_SETTINGS
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, env=environment)
    except FileNotFoundError:
        fix = "install git there, or use a whole commit or an `archive`"
        raise Invalid("this source needs git on the controller", fix) from None
    if done.returncode:
        cause = f"git cannot read {repo}: {' '.join(done.stderr.split())[:300]}"
        if _NETWORK_FAULT.search(done.stderr):
            raise SourceUnreachable(cause, _NETWORK_ADVICE)
        raise Invalid(cause, "check `repo` and `ref`")
    return done.stdout


def _pin_url(url: str) -> FilePin:
    digest, size = hashlib.sha256(), 0
    try:
        with open_url(Source(url)) as response:
            while chunk := response.read(2**20):
                digest.update(chunk)
                size += len(chunk)
            if response.length:
                raise ConnectionError("the connection closed early")
    except (OSError, http.client.HTTPException) as error:
        cause = f"{url} cannot be downloaded: {error}"
        if isinstance(error, urllib.error.HTTPError) and not is_transient(error.code):
            raise Invalid(cause, "check the address", at=("archive",)) from None
        raise SourceUnreachable(cause, explain(Source(url), error)[1] or _NETWORK_ADVICE) from None
    return FilePin(name=_NAME, size=size, digest=digest.hexdigest())
