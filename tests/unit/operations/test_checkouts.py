"""Two operators, each with a checkout of one fleet."""

import getpass
import shutil

from support.checkouts import clone, commit, git, hashed, working_in
from support.rig import service

GATEWAY = {"keys": hashed(ann="anns")}


def declare(fake, *names):
    fake.declare(a={"gateway": GATEWAY, "services": {name: service() for name in names}}, b={})


def test_an_older_checkout_changes_no_host_until_it_pulls_or_overwrites(fake):
    declare(fake)
    fake.sparkform("lock")
    commit(fake.folder)
    fake.apply()
    other = clone(fake.folder, "other")
    declare(fake, "chat")
    fake.sparkform("lock")
    newer = commit(fake.folder)
    fake.apply()
    a, b = map(fake.host, "ab")
    with working_in(fake, other):
        fake.declare(a={"gateway": GATEWAY}, b={"packages": ["tree"]})
        fake.events()
        for verb in ("apply", "ota", "destroy"):
            said = fake.sparkform(verb, "-y", status=1)
            assert f"commit {newer[:10]}, which this checkout lacks" in said and "git pull" in said
        assert a.serving() == {"chat"} and not fake.events("install", "upgrade", "stop")
        said = fake.sparkform("status", status=1)
        assert newer[:10] in said and "cure: run `sparkform apply`" not in said
        git(other, "checkout", ".")
        git(other, "pull", "-q")
        commit(other)
        a.scripts.clear()
        assert fake.apply().count("no changes") == 2 and len(a.scripts) == 1
        last = fake.report("status")["spark-a"]["applied"]
        assert (last["commit"], last["inventory"], last["uncommitted"]) == (newer, "lab", [])
        assert last["by"].startswith(f"{getpass.getuser()}@")
        git(other, "reset", "-q", "--hard", "HEAD~2")
        assert "overwrite what these files lack" in fake.apply("--overwrite")
        assert not a.serving() and not b.serving()


def test_another_inventory_is_refused_with_no_git_too(fake, served):
    shutil.copy(fake.inventory, fake.inventory.with_stem("team"))
    fake.apply("-i", "team", "--overwrite")
    fake.serve()
    said = fake.apply("-i", "lab", status=1)
    assert "from the inventory `team`" in said and "-i team" in said
    assert served.serving() == {"chat"}
    fake.sparkform("pause", "chat", "-i", "lab")
    assert not served.serving()


def test_edits_that_were_never_committed_as_applied_are_settled_by_their_author(fake, served):
    commit(fake.folder)
    fake.serve(chat=service(slots=3))
    fake.apply()
    fake.inventory.write_text(f"{fake.inventory.read_text()}# For three people.\n")
    commit(fake.folder)
    with working_in(fake, other := clone(fake.folder, "other")):
        assert "uncommitted edits to inventories/lab.yaml" in fake.apply(status=1)
    fake.apply()
    with working_in(fake, other):
        assert "no changes" in fake.apply()
