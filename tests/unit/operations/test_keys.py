"""Keys come and go on real gateways, while hosts are off, fail, or leave the inventory."""

import json

import pytest

from sparkform.spec.key import hash_of
from support.checkouts import hashed
from support.clients import ask
from support.rig import service

B = "spark-b"
BOB = {"bob": {"env": "KEY_BOB"}}


def declare(fake, keys, letters="ab", **more):
    gateway = {"listen": "lan", "keys": hashed(ann="anns") | keys}
    fake.declare(**{letter: {"gateway": gateway} | more.get(letter, {}) for letter in letters})


def takers(fake, key):
    return "".join(one for one in "ab" if ask(fake.host(one), "/v1/models", key=key)[0] == 200)


def boot(host):
    host.power_on()
    host.systemd.settle()


def test_a_key_from_the_verb_opens_the_gateway_and_its_hash_does_not(fake):
    _, _, key, *_, line = fake.sparkform("key", "bob").splitlines()
    declare(fake, {"bob": {"sha256": line.split()[-1].rstrip("}")}}, "a")
    fake.apply()
    assert [ask(fake.host("a"), "/v1/models", key=k)[0] for k in (key, hash_of(key))] == [200, 401]
    assert hash_of(key) not in fake.sparkform("plan", "-vvv").lower()
    assert fake.host("a").glob("/var/lib/sparkform/state/keys.json")[0].stat().st_mode & 0o77 == 0
    assert "needs a key" not in fake.sparkform("verify", SPARKFORM_KEY=key)


def test_a_host_that_missed_a_rotation_is_named_and_gets_the_key_from_its_peer(fake):
    declare(fake, BOB)
    fake.apply(KEY_BOB="leaked")
    fake.host("b").power_off()
    assert f"{B} still takes the old key bob" in fake.apply(status=1, KEY_BOB="fresh")
    assert f"{B} still takes the old key bob" in fake.sparkform("status", status=1)
    boot(fake.host("b"))
    assert f"{B} still takes the old key bob" in fake.sparkform("status", status=1)
    fake.apply()
    assert (takers(fake, "leaked"), takers(fake, "fresh")) == ("", "ab")

    # Somebody still has the old value.
    said = fake.sparkform("status", status=1, KEY_BOB="leaked")
    assert "was revoked or replaced" in said and "cure: run `sparkform apply`" not in said
    assert "was revoked or replaced" in fake.apply("--overwrite", status=1, KEY_BOB="leaked")
    assert takers(fake, "leaked") == ""

    # A new machine takes its place.
    fake.host("b").wipe()
    fake.apply()
    assert takers(fake, "fresh") == takers(fake, "anns") == "ab"


@pytest.mark.parametrize("how", ["limit", "bare pyinfra", "failed", "deleted"])
def test_a_run_that_leaves_a_revoked_key_live_fails_and_says_where(fake, how):
    declare(fake, hashed(bob="bobs"))
    fake.apply()
    fake.host("b").broken_packages.add("tree")
    more = {"b": {"packages": ["tree"]}} if how == "failed" else {}
    declare(fake, {}, "a" if how == "deleted" else "ab", **more)
    limit = ["--limit=spark-a"] if how in ("limit", "bare pyinfra") else []
    if how == "bare pyinfra":
        said = fake.run("pyinfra", "-y", *limit, "inventory.py", "deploy.py", status=1)
    else:
        said = fake.apply(*limit, status=1)
    last = said.splitlines()[-1]
    assert last.startswith(B) and "still takes the old key bob" in last
    assert takers(fake, "bobs") == "b" and "spark-a still takes" not in said
    assert "still takes the old key bob" in json.dumps(fake.report("status", *limit, status=1))
    if how == "deleted":
        fake.sparkform("status", "--report=report.json", status=1)
        assert "bob" not in (fake.folder / "report.json").read_text()
        assert f"forget the gateway of {B}" in fake.apply("--forget", B)
        assert B not in fake.sparkform("status")


def test_a_services_own_key_is_retired_too(fake):
    fake.serve(chat=service(api_key={"env": "KEY_CHAT"}))
    fake.apply(KEY_CHAT="leaked")
    assert "$KEY_CHAT is empty" in fake.apply(status=1, KEY_CHAT="")
    fake.apply(KEY_CHAT="fresh")
    fake.events()
    assert "was revoked or replaced" in fake.apply(status=1, KEY_CHAT="leaked")
    assert not fake.events("stop")


def test_a_key_is_not_called_replaced_while_its_service_would_return_with_it(fake):
    fake.serve(chat=service(api_key={"env": "KEY_CHAT"}))
    fake.apply(KEY_CHAT="leaked")
    fake.sparkform("pause", "chat", "--for", "1h")
    assert "the old key" in fake.apply(status=1, KEY_CHAT="fresh")
