"""Who may write the lock file, and what it must keep."""

import json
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


def test_format_1_still_opens_and_moves_nothing(folder, own_hub, sparkform):
    folder.write((LOCKS / "format-1.yaml").read_text())
    folder.lock_file.write_bytes((LOCKS / "format-1.lock").read_bytes())
    status, units, errors = sparkform("render", "--locked")
    assert (status, errors, own_hub.requests) == (0, "", [])
    assert "--rpc 192.168.120.18:50060" in units
    assert "--tensor-split 1,4" in units
    assert sparkform("lock") == (0, "default.lock is up to date.\n", "")
    lock = read_lock(folder.inventory)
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
        ("format: 1", "format: 2", "upgrade sparkform"),
        ("format: 1", "", "has no `format`"),
        ("links:", "<<<<<<< HEAD\nlinks:", "merge unfinished"),
        ("name: m-Q8_0.gguf", "name: ../m.gguf", "not a safe file name"),
        ("commit: cccc", "commit: --cc", "should match pattern"),
        ("[192.168.120.17/24, 192.168.121.17/24]", "[]", "links.0.addresses.a"),
        ("links:", "when: 2026-13-45\nlinks:", "not valid YAML"),
        ("links:", "a: !!bool perhaps\nlinks:", "alias or tag"),
        ("links:", "a: &a {b: 1}\nc: {<<: [*a, *a]}\nlinks:", "alias or tag"),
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
