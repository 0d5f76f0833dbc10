import re

import pytest

from sparkform.resources.gateway.keys.desired import held_key
from sparkform.resources.gateway.keys.facts import KeyFacts
from sparkform.resources.gateway.keys.plan import FleetKeys
from sparkform.spec.key import hash_of

ANN, BOB = f"ann: {{sha256: {hash_of('anns')}}}", "bob: {env: KEY_BOB}"
OLD = hash_of("old")


class Hosts:
    """Gateways that take what each run gives them."""

    def __init__(self, folder):
        self.folder, self.facts = folder, {name: KeyFacts(identity=name) for name in "ab"}

    def look(self, keys=f"{ANN}, {BOB}", hosts="a: {}, b: {}", read="ab", origin="ours", forget=()):
        self.folder.write(f"hosts: {{{hosts}}}", all=f"gateway: {{keys: {{{keys}}}}}")
        return FleetKeys(self.folder.load(), {n: self.facts[n] for n in read}, origin, forget)

    def apply(self, *args, **options):
        """Give who still takes an old key."""
        keys = self.look(*args, **options)
        for name, facts in keys.found.items():
            assert not keys.plan(name).problems
            facts.record, facts.keys = keys.record(), set(keys.wanted[name].items())
        keys = self.look(*args, **options)
        for facts in keys.found.values():
            facts.record = keys.record()
        assert not any(self.look(*args, **options).plan(name).steps for name in keys.found)
        return "; ".join(fault.cause for _, fault in keys.still_taken())

    def refusal(self, *args, **options):
        return " ".join(one.cause for one in self.look(*args, **options).plan("a").problems)


@pytest.fixture
def hosts(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("KEY_BOB", "old")
        (made := Hosts(folder)).apply()
    return made


@pytest.mark.parametrize(
    ("bob", "variables", "said"),
    [
        (BOB, {}, ""),
        (BOB, {"KEY_BOB": ""}, "$KEY_BOB is empty"),
        (BOB, {"KEY_BOB": " \n"}, "$KEY_BOB is empty"),
        (BOB, {"KEY_BBO": "new"}, "$KEY_BOB is not set, but $KEY_BBO is"),
        (BOB, {"key_bob": "new"}, "but $key_bob is"),
        (BOB, {"KEY_ROB": "anns", "KEY_CAROL": "other"}, ""),
        ("bob: {env: KEY_ROBERT}", {"KEY_BOB": "new"}, "no host has a valid key bob"),
        ("bob: {file: absent}", {}, "no host has a valid key bob"),
        ("bob: {file: empty}", {}, "empty is empty"),
        (f"{BOB}, eve: {{env: EVE}}", {}, "no gateway has key eve"),
        (f"bob: {{sha256: {OLD.upper()}}}", {}, ""),
    ],
)
def test_only_a_secret_that_is_plainly_unset_keeps_its_value(
    hosts, monkeypatch, bob, variables, said
):
    (hosts.folder.path / "empty").touch()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = hosts.refusal(f"{ANN}, {bob}")
    assert said in found and bool(found) == bool(said)
    assert not hosts.look(f"{ANN}, {bob}").retired


def test_a_revoked_value_comes_back_under_no_name_and_on_no_host(hosts):
    assert "b still takes the old key bob" in hosts.apply(ANN, read="a")
    assert hosts.apply(ANN) == ""
    hosts.facts["a"] = KeyFacts()
    assert "was revoked or replaced" in hosts.refusal(f"{ANN}, eve: {{sha256: {OLD}}}")


@pytest.mark.parametrize(
    ("hosts_now", "read", "said"),
    [
        ("a: {}, b: {}", "ab", ""),
        ("a: {}, b: {address: moved}", "ab", ""),
        ("a: {}, b: {address: moved}", "a", "b still takes"),
        ("a: {}, renamed: {address: b}", "a", "renamed still takes"),
        ("a: {}, b: {gateway: null}", "a", "b still takes"),
        ("a: {gateway: null}, b: {}", "a", "b still takes"),
        ("a: {}, b: {gateway: {keys: none}}", "a", ""),
        ("a: {}", "a", "b at b has left the inventory, and still takes the old key bob"),
    ],
)
@pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "after an upgrade"])
def test_whoever_still_takes_a_revoked_key_is_named(hosts, hosts_now, read, said, has_record):
    if not has_record:
        for name, peer in ("ab", "ba"):
            keys = hosts.facts[name].keys
            hosts.facts[name] = KeyFacts(keys, identity=name, peers={peer: (peer, peer)})
    for _ in range(2):
        found = hosts.apply(ANN, hosts_now, read)
        assert said in found and bool(found) == bool(said)


def test_a_machine_whose_name_went_to_another_is_named_until_it_is_forgotten(hosts):
    hosts.facts["b"], now = KeyFacts(identity="new"), "a: {}, b: {address: new}"
    assert hosts.apply(hosts=now) == ""
    assert "--forget b" in next(hosts.look(hosts=now).departures("a"))
    assert "b at b has left" in hosts.apply(ANN, now)
    assert hosts.apply(ANN, now, forget=["b"]) == hosts.apply(ANN, now) == ""


def test_gateways_that_an_earlier_release_left_at_odds_need_the_key(hosts):
    hosts.facts = {name: KeyFacts({("bob", hash_of(name))}) for name in "ab"}
    assert "the hosts take different keys as bob" in hosts.refusal()


def test_a_key_with_two_names_is_not_revoked_by_removing_one(hosts):
    hosts.apply(f"{ANN}, {BOB}, twin: {{sha256: {OLD}}}")
    assert "key bob would go on working" in hosts.refusal(f"{ANN}, twin: {{sha256: {OLD}}}")


@pytest.mark.parametrize(
    "away",
    [
        {"keys": ANN, "origin": "another inventory"},
        {"hosts": "a: {gateway: null}, b: {gateway: null}"},
        {"hosts": "a: {gateway: {keys: {bob: null}}}, b: {}"},
    ],
    ids=["another inventory", "no gateway", "on one host alone"],
)
def test_a_key_that_was_only_away_may_return(hosts, away):
    assert hosts.apply(**away) == hosts.apply(f"{ANN}, bob: {{sha256: {OLD}}}") == ""


def test_the_controllers_own_key_is_found_by_its_hash(hosts, monkeypatch):
    fleet, secrets = hosts.look().fleet, hosts.folder.path / "secrets"
    secrets.mkdir()
    (secrets / "a.pem").write_text("two words")
    monkeypatch.setenv("SPARKFORM_KEY", "another fleet's")
    assert held_key(fleet, fleet.gateways["a"]) is None
    (secrets / "mine").write_text("anns\n")
    assert held_key(fleet, fleet.gateways["a"]).file.path == secrets / "mine"


@pytest.mark.parametrize("name", ["bob", "null", "007"])
def test_the_verbs_line_is_the_hash_of_its_key(folder, sparkform, name):
    key, line = re.findall(r"(?m)^sk-\S{40,}$|^.*sha256.*$", sparkform("key", name)[1])
    folder.host(f"gateway: {{keys: {{{line}}}}}")
    assert folder.load().gateways["a"].named_keys[name].sha256 == hash_of(key)
    assert key not in sparkform("key", name)[1] and sparkform("key", "a b")[0] == 2


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("bob: {sha256: sk-the-key-itself}", "expected 64 hex digits"),
        (f"bob: {{sha256: {OLD[:-1]}}}", "expected 64 hex digits"),
        (f"bob: {{sha256: {hash_of('')}}}", "hash of an empty key"),
        (f"bob: {{sha256: {OLD}, env: BOB}}", "one source"),
        ("bob: sk-the-key-itself", "{sha256: HASH}"),
        (f"sha256: {OLD}", "a name for each key"),
    ],
)
def test_a_bad_hash_is_refused_and_not_shown(folder, sparkform, keys, said):
    folder.host(f"gateway: {{keys: {{{keys}}}}}")
    status, _, errors = sparkform("check")
    assert status == 2 and said in " ".join(errors.split()) and "itself" not in errors
