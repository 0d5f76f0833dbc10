"""Who may write the lock file, and what it must keep."""

import json
import re
from pathlib import Path

import pytest

from sparkform.lock.file import read_lock, write_lock
from support import gguf_models as models

LOCKS = Path(__file__).with_name("locks")
PAIR = """
hosts:
  a: {services: {chat: {model: test/tiny-GGUF, workers: [b]}}}
  b:
links:
  - hosts: [a, b]
"""
_HALF_A_SNAPSHOT = f"""  o/s (snapshot):
    commit: {"c" * 40}
    files: [{{name: m-00002-of-00002.safetensors, size: 1, digest: {"d" * 64}}}]
"""


def test_format_1_still_opens_and_moves_nothing(folder, own_hub, sparkform):
    folder.write((LOCKS / "format-1.yaml").read_text())
    folder.lock_file.write_bytes((LOCKS / "format-1.lock").read_bytes())
    status, units, errors = sparkform("render", "--locked")
    assert (status, errors, own_hub.requests) == (0, "", [])
    assert "--rpc 192.168.120.18:50060" in units
    assert "--tensor-split 1,4" in units
    before = read_lock(folder.inventory)
    assert sparkform("lock")[0] == 0
    lock = read_lock(folder.inventory)
    assert lock.sizes and lock.model_copy(update={"sizes": {}}) == before
    assert write_lock(folder.path / "copy.yaml", lock)
    assert read_lock(folder.path / "copy.yaml") == lock


def test_only_lock_writes_it(folder, sparkform):
    folder.write(PAIR)
    assert [sparkform(verb)[0] for verb in ("check", "render")] == [0, 0]
    assert not folder.lock_file.exists()
    assert sparkform("lock")[1].endswith("default.lock is written.\n")
    assert read_lock(folder.inventory) == folder.pin(locked=True)


@pytest.mark.parametrize("by_variable", [False, True])
def test_locked_refuses_a_missing_entry_without_asking(
    folder, own_hub, sparkform, monkeypatch, by_variable
):
    monkeypatch.setenv("SPARKFORM_LOCKED", str(int(by_variable)))
    folder.service()
    status, _, errors = sparkform("check", *["--locked"] * (not by_variable))
    assert (status, own_hub.requests) == (2, [])
    assert "hosts.a.services.chat.model: the lock file has no entry for this" in errors


def test_locked_refuses_a_new_link_a_new_split_and_an_upgrade(folder):
    write_lock(folder.inventory, folder.service().pin())
    keys = [problem.place.key for problem in folder.write(PAIR).problems(locked=True)]
    assert keys == ["hosts.a.services.chat.workers", "links[0]"]
    assert "SPARKFORM_LOCKED" in folder.problem(locked=True, upgrade=[]).cause


def test_an_upgrade_moves_what_it_names_and_shows_old_and_new(folder, own_hub, sparkform, tmp_path):
    files = {"m.gguf": models.write_sparse(tmp_path / "m.gguf", models.TINY)}
    old = {repo: own_hub.publish(repo, files)[:12] for repo in ("o/x", "o/y")}
    folder.host("services: {one: {model: o/x}, two: {model: o/y, port: 30001}}")
    sparkform("lock")
    new = {repo: own_hub.publish(repo, files)[:12] for repo in old}
    assert sparkform("lock")[1] == "default.lock is up to date.\n"
    moved = f"o/x: {old['o/x']} m.gguf -> {new['o/x']} m.gguf\ndefault.lock is written.\n"
    assert sparkform("lock", "--upgrade", "one")[1] == moved
    report = json.loads(sparkform("lock", "--json", "--upgrade")[1])
    assert report == {"o/y": {"old": f"{old['o/y']} m.gguf", "new": f"{new['o/y']} m.gguf"}}
    assert "did you mean `two`?" in sparkform("lock", "--upgrade", "twoo")[2]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format: 1", "format: 3", "upgrade sparkform"),
        ("format: 1", "", "has no `format`"),
        ("links:", "<<<<<<< HEAD\nlinks:", "unfinished merge"),
        ("name: m-Q8_0.gguf", "name: ../m.gguf", "not a safe file name"),
        ("commit: cccc", "commit: --cc", "should match pattern"),
        ("[192.168.120.17/24, 192.168.121.17/24]", "[]", "links.0.addresses.a"),
        ("  o/m:Q8_0:", "  o/m:Q4_0:", "lock:20: models.o/m:Q4_0: holds m-Q8_0.gguf, which is not"),
        ("  o/m:Q8_0:", "  o/m:x*.gguf:", "not the x*.gguf that its key names"),
        ("  o/m:Q8_0:", f"  o/m@{'1' * 40}:Q8_0:", "another commit than its key"),
        ("file:odd.gguf", "file:even.gguf", "not the file that its key names"),
        ("m-Q8_0.gguf", "m-Q8_0-00001-of-00002.gguf", "lacks the shard m-Q8_0-00002-of-00002"),
        ("m-Q8_0.gguf", "m-Q8_0-00001-of-99999.gguf", "lacks the shard m-Q8_0-00002-of-99999"),
        ("links:", f"{_HALF_A_SNAPSHOT}links:", "lacks the shard m-00001-of-00002.safetensors"),
        (f"    commit: {'c' * 40}\n", "", "has no `commit`"),
        ("    unreadable: the file is not GGUF\n", "", "one of `shape` and `unreadable`"),
        ("archive:source.tar.gz", "default", "must have a `commit`"),
        ("{b: 50060}", "{b: 50060, b: 50061}", "lock:44: groups.a/chat.ports.b: duplicate key"),
        ("{b: 50060}", "{b: 500600}", "lock:44: groups.a/chat.ports.b: "),
        ("vocabulary: 512", "vocabulary: -1", "lock:34: "),
        ("links:", "=======\nlinks:", "lock:38: has git conflict markers"),
        ("links:", "---\nlinks:", "second document"),
        ("links:", "when: [\nlinks:", "not valid YAML"),
        ("links:", "a: !!bool perhaps\nlinks:", "YAML tags"),
        pytest.param("links:", f"a:\n{'- ' * 10**5}b\nlinks:", "more than 32 deep", id="deep"),
        pytest.param("links:", f"#{' ' * 2**24}\nlinks:", "larger than 16 MiB", id="large"),
    ],
)
def test_a_damaged_lock_is_refused_and_kept(folder, sparkform, old, new, words):
    text = (LOCKS / "format-1.lock").read_text().replace(old, new)
    folder.service().lock_file.write_text(text)
    status, _, errors = sparkform("lock")
    assert (status, folder.lock_file.read_text()) == (2, text)
    assert words in errors
    assert re.search(r"default\.lock:\d+: ", errors)


def test_a_lock_that_could_not_be_read_is_not_written(folder, sparkform, monkeypatch):
    monkeypatch.setattr("sparkform.lock.entries.MAX_VALUES", 20)
    folder.service()
    status, _, errors = sparkform("lock")
    assert (status, folder.lock_file.exists()) == (2, False)
    assert "is not written" in errors


def test_removing_a_damaged_entry_moves_no_other_pin(folder, sparkform):
    folder.write(PAIR)
    sparkform("lock")
    whole = folder.lock_file.read_text()
    folder.lock_file.write_text(whole.replace("{b: 50052}", "{b: none}"))
    line = int(re.search(r"entry that starts on line (\d+)", sparkform("check")[2])[1])
    folder.lock_file.write_text("".join(whole.splitlines(True)[: line - 1]))
    assert (sparkform("lock")[0], folder.lock_file.read_text()) == (0, whole)
