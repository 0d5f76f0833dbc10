"""`sparkform lock` joins what two git branches pinned."""

import re
import shlex
import subprocess

import pytest
import yaml

from sparkform.lock.file import read_lock
from support import gguf_models as models


def git(*arguments):
    user = "-c", "user.name=t", "-c", "user.email=t@example.org"
    return subprocess.run(["git", *user, *arguments], capture_output=True).returncode


@pytest.fixture
def merge(folder, sparkform):
    """Locks a base and two branches, merges them, and gives the two branches' locks."""

    def commit(fleet):
        folder.write(yaml.safe_dump(fleet() if callable(fleet) else fleet))
        assert sparkform("lock")[0] == 0
        assert git("add", str(folder.lock_file)) == git("commit", "--allow-empty", "-m.") == 0
        return read_lock(folder.inventory)

    def run(base, ours, theirs, both, style="merge"):
        git("init", "-b", "ours")
        commit(base)
        git("branch", "theirs")
        locks = [commit(ours)]
        git("checkout", "theirs")
        locks.append(commit(theirs))
        git("checkout", "ours")
        assert git("-c", f"merge.conflictStyle={style}", "merge", "theirs") == 1
        folder.write(yaml.safe_dump(both))
        return locks

    return run


@pytest.fixture
def publish(own_hub, tmp_path):
    files = {"m.gguf": models.write_sparse(tmp_path / "m.gguf", models.TINY)}
    return lambda names: [own_hub.publish(f"o/{name}", files) for name in names]


def fetching(names):
    return {"hosts": {"a": {"prefetch": [f"o/{name}" for name in names]}}}


def cabled(*links, **hosts):
    links = [link if isinstance(link, dict) else {"hosts": [*link]} for link in links]
    return {"hosts": dict.fromkeys("abcd") | hosts, "links": links}


def serving(worker, **more):
    return {"services": {"chat": {"model": "test/tiny-GGUF", "workers": [worker]}}} | more


def cure(errors):
    return shlex.split(re.search(r"run `sparkform (.*?)`", errors)[1])


@pytest.mark.parametrize(
    ("style", "newline"), [("merge", b"\n"), ("diff3", b"\r\n"), ("zdiff3", b"\n")]
)
def test_both_sides_models_stay(folder, merge, publish, own_hub, sparkform, style, newline):
    publish("abmxy")
    ours, theirs = merge(*map(fetching, ("m", "amx", "bmy", "abmxy")), style)
    text = folder.lock_file.read_bytes()
    folder.lock_file.write_bytes(text.replace(b"\n", newline))
    line = text[: text.index(b"<<<<<<<")].count(b"\n") + 1
    own_hub.reset_counts()
    for verb in ("check",), ("render",), ("logs", "chat"):
        status, _, errors = sparkform(*verb)
        assert (status, cure(errors)) == (2, ["lock"])
        assert f"default.lock:{line}: has git conflict markers" in errors
    assert (sparkform("lock")[0], own_hub.requests) == (0, [])
    assert read_lock(folder.inventory).models == ours.models | theirs.models


def test_a_conflict_that_was_added_is_brought_back_by_the_fix(folder, merge, publish, sparkform):
    publish("abm")
    ours, theirs = merge(*map(fetching, ("m", "am", "bm", "abm")))
    git("add", ".")
    status, _, errors = sparkform("lock")
    assert status == 2 and git(*shlex.split(re.search(r"`git (.*?)`", errors, re.S)[1])) == 0
    assert sparkform("lock")[0] == 0
    assert read_lock(folder.inventory).models == ours.models | theirs.models


def test_a_pin_that_only_one_side_moved_stays_moved(folder, merge, publish, sparkform):
    def upgraded():
        publish("m")
        folder.lock_file.unlink()
        return fetching("am")

    publish("abm")
    _, theirs = merge(fetching("m"), fetching("b"), upgraded, fetching("abm"))
    publish("abm")
    assert sparkform("lock")[0] == 0
    assert read_lock(folder.inventory).models.items() > theirs.models.items()


def test_models_pinned_in_two_ways_need_an_upgrade(folder, merge, publish, sparkform):
    def moved():
        publish("xy")
        return fetching("mxy")

    publish("m")
    ours, _ = merge(fetching("m"), moved, moved, fetching("mxy"))
    text, newest = folder.lock_file.read_text(), publish("mxy")
    status, _, errors = sparkform("lock")
    assert (status, folder.lock_file.read_text()) == (2, text)
    assert cure(errors) == cure(sparkform("lock", "--upgrade", "o/x")[2])
    assert sparkform(*cure(errors))[0] == 0
    commits = [pin.commit for pin in read_lock(folder.inventory).models.values()]
    assert commits == [ours.models["o/m"].commit, *newest[1:]]


def test_of_two_new_links_one_moves_and_both_groups_stay(folder, merge, sparkform):
    a, c = {"a": serving("b")}, {"c": serving("d")}
    ours, theirs = merge(
        cabled(), cabled("ab", **a), cabled("cd", **c), cabled("cd", "ab", **a, **c)
    )
    assert "c on 192.168.102.0/24" in sparkform("lock")[1]
    lock = folder.pin(locked=True)
    assert (lock.links[1], lock.groups) == (ours.links[0], ours.groups | theirs.groups)


def test_a_declared_subnet_stays(folder, merge, sparkform):
    link = {"hosts": ["c", "d"], "subnets": ["192.168.100.0/24", "192.168.101.0/24"]}
    _, theirs = merge(cabled(), cabled("ab"), cabled(link), cabled("ab", link))
    assert sparkform("lock")[0] == 0
    assert folder.pin(locked=True).links[1] == theirs.links[0]


def test_two_hosts_added_to_a_switch_get_their_own_addresses(folder, merge, sparkform):
    merge(*map(cabled, ("ab", "abc", "abd", "abcd")))
    assert sparkform("lock")[0] == 0
    (link,) = folder.pin(locked=True).links
    assert [str(first.ip)[-2:] for first, _ in link.addresses.values()] == ["10", "11", "12", "13"]


def test_a_link_and_a_group_pinned_in_two_ways_need_an_upgrade(folder, merge, sparkform):
    plain, other = serving("b"), {"services": {"x": {"model": "test/tiny-GGUF", "port": 50052}}}
    both = cabled("ab", a=plain)
    merge(cabled(), both, cabled("ba", a=plain, b=other), both)
    status, _, errors = sparkform("lock")
    assert (status, cure(errors)) == (2, ["lock", "--upgrade", "a/chat", "a,b"])
    assert [sparkform(*cure(errors))[0], sparkform("check", "--locked")[0]] == [0, 0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text + "groups:\n", "duplicate key"),
        (lambda text: text + text[text.rindex("  a/chat:") :], "duplicate key"),
        (lambda text: text.replace(".102.", ".100."), "192.168.100.0/24 is also given"),
        (lambda text: text.replace(".11/", ".10/", 2), "the same address"),
    ],
)
def test_what_a_clean_merge_can_leave_is_mended(folder, sparkform, change, words):
    folder.write(yaml.safe_dump(cabled("ab", "cd", a=serving("b"))))
    sparkform("lock")
    whole = folder.lock_file.read_text()
    folder.lock_file.write_text(change(whole))
    problem = folder.problem()
    assert problem.place.line and words in problem.cause
    assert (sparkform(*cure(problem.fix))[0], folder.lock_file.read_text()) == (0, whole)
