"""llama.cpp is pinned from git, an archive or a folder of binaries."""

import hashlib
import os
import subprocess
import tarfile

import pytest

from sparkform.lock.file import write_lock
from sparkform.lock.local import pack_prebuilt
from sparkform.lock.source import export_commit
from sparkform.spec.sources import DEFAULT_COMMIT


@pytest.fixture
def git(folder):
    """Runs git in ./fork, where each commit has the same id on every run."""
    person = {"NAME": "n", "EMAIL": "n@example.org", "DATE": "2026-01-01T00:00:00Z"}
    roles = ("AUTHOR", "COMMITTER")
    settings = os.environ | {f"GIT_{r}_{key}": text for r in roles for key, text in person.items()}

    def run(*words):
        argv = ["git", "-C", "fork", *words]
        return subprocess.check_output(argv, env=settings, text=True).strip()

    (folder.path / "fork").mkdir()
    (folder.path / "fork/CMakeLists.txt").write_text("project(x)")
    run("init", "--quiet", "--initial-branch=master")
    run("add", ".")
    run("commit", "--quiet", "--message=first")
    return run


def commit(git, message="next"):
    git("commit", "--quiet", "--allow-empty", f"--message={message}")
    return git("rev-parse", "HEAD")


def pinned(folder, source, **options):
    (pin,) = folder.service(f"llama_cpp: {{{source}}}").pin(**options).llama_cpp.values()
    return pin


def test_the_default_and_a_whole_commit_need_no_git(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert pinned(folder, "").commit == DEFAULT_COMMIT
    assert pinned(folder, f"ref: {'AB' * 20}").commit == "ab" * 20
    assert "needs git" in folder.service("llama_cpp: {ref: b1, repo: fork}").problem().cause


def test_each_kind_of_ref_gives_its_commit(folder, git):
    older = commit(git)
    git("tag", "b1")
    git("tag", "--annotate", "--message=release", "v1")
    git("branch", "topic/master")
    newer = commit(git)
    refs = {"master": newer, "b1": older, "v1": older, "topic/master": older, older[:7]: older}
    assert {ref: pinned(folder, f"repo: fork, ref: {ref}").commit for ref in refs} == refs


def test_an_all_digit_commit_is_not_a_number(folder, git):
    commits = (commit(git, number) for number in range(200))
    digits = next(found for found in commits if found[:5].isdigit())
    assert pinned(folder, f"repo: fork, ref: {digits[:5]}").commit == digits


def test_a_branch_moves_only_when_asked(folder, git):
    first = commit(git)
    write_lock(folder.inventory, folder.service("llama_cpp: {repo: fork, ref: master}").pin())
    second = commit(git)
    assert pinned(folder, "repo: fork, ref: master", upgrade=["chat"]).commit == first
    assert pinned(folder, "repo: fork, ref: master", upgrade=["llama_cpp"]).commit == second


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("repo: fork, ref: absent", "names no one commit"),
        ("repo: fork, ref: abcdef1", "names no one commit"),
        ("repo: absent, ref: master", "git cannot read"),
        ("archive: absent.tar.gz", "cannot be read"),
        ("prebuilt: fork", "holds no llama-server"),
    ],
)
def test_a_source_that_does_not_exist_is_bad_input(folder, git, source, words):
    assert words in folder.service(f"llama_cpp: {{{source}}}").problem().cause


def test_an_export_leaves_the_repository_of_a_git_hook_alone(folder, git, monkeypatch):
    wanted = commit(git)
    commit(git)
    monkeypatch.setenv("GIT_DIR", str(folder.path / "fork/.git"))
    with tarfile.open(export_commit(str(folder.path / "fork"), wanted)) as archive:
        assert archive.getnames() == ["llama.cpp", "llama.cpp/CMakeLists.txt"]
        assert archive.pax_headers["comment"] == wanted
    assert git("remote") == ""


def test_an_archive_is_pinned_by_its_hash(folder, own_hub):
    (folder.path / "a.tgz").write_bytes(b"source")
    own_hub.publish("o/files", {"a.tgz": b"source"})

    def service(archive):
        keys = f"memory: 1 GB, llama_cpp: {{archive: '{archive}'}}"
        return folder.service(keys, model="{path: /m.gguf}")

    url = f"{own_hub.url}/o/files/resolve/main/a.tgz"
    for archive in ("a.tgz", url):
        file = service(archive).pin().llama_cpp[f"archive:{archive}"].file
        assert (file.size, file.digest) == (6, hashlib.sha256(b"source").hexdigest())
    assert "404" in service(f"{url}.absent").problem().cause
    own_hub.truncate_after = 3
    with pytest.raises(OSError, match="closed early"):
        service(url).pin()


def test_a_prebuilt_folder_is_pinned_by_its_contents(folder):
    for name in ("one", "two/bin"):
        (binaries := folder.path / name).mkdir(parents=True)
        (binaries / "llama-server").write_text("server")
        (binaries / "libggml.so.0").write_text("library")
        (binaries / "libggml.so").symlink_to("libggml.so.0")
    assert pinned(folder, "prebuilt: two") == pinned(folder, "prebuilt: one")
    with tarfile.open(pack_prebuilt(folder.path / "one")) as archive:
        assert archive.getmember("bin/llama-server").mode == 0o755
        assert archive.getmember("bin/libggml.so").linkname == "libggml.so.0"
    write_lock(folder.inventory, folder.pin())
    (folder.path / "one/llama-server").write_text("another")
    assert "has changed since it was locked" in folder.problem().cause
