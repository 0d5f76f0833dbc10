"""Each link gets two subnets of its own, and no address moves once it is set."""

from ipaddress import IPv4Network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkform.fleet.addresses import pin_links
from sparkform.lock.file import write_lock
from sparkform.lock.pins import Lock
from sparkform.spec import Fleet, Link


def cabled(folder, *links, hosts="a: , b: , c: , d: "):
    entries = ", ".join(f"{{hosts: {link}}}" for link in links)
    return folder.write(f"hosts: {{{hosts}}}\nlinks: [{entries}]")


def addresses(folder):
    write_lock(folder.inventory, lock := folder.pin())
    return [
        {host: " ".join(map(str, both)) for host, both in link.addresses.items()}
        for link in lock.links
    ]


def on(third, last):
    return f"192.168.{third}.{last}/24 192.168.{third + 1}.{last}/24"


def test_a_pair_grows_into_a_ring(folder):
    pair = {"a": on(100, 10), "b": on(100, 11)}
    assert addresses(cabled(folder, "[a, b]")) == [pair]
    assert addresses(cabled(folder, "[c, a]", "[b, c]", "[b, a]")) == [
        {"c": on(102, 10), "a": on(102, 11)},
        {"b": on(104, 10), "c": on(104, 11)},
        pair,
    ]


def test_hosts_come_and_go_on_a_switch(folder):
    addresses(cabled(folder, "[b, c, d]"))
    expected = {"a": on(100, 13), "c": on(100, 11), "d": on(100, 12)}
    assert addresses(cabled(folder, "[a, c, d]")) == [expected]


def test_given_subnets_are_used_even_if_tiny(folder):
    cabled(folder, "[a, b], subnets: [10.0.0.0/30, 10.0.0.4/30]")
    assert addresses(folder) == [{"a": "10.0.0.1/30 10.0.0.5/30", "b": "10.0.0.2/30 10.0.0.6/30"}]


def test_a_chosen_subnet_avoids_given_ones_and_the_management_network(folder):
    given_link = "[c, d], subnets: [192.168.102.0/23, 192.168.104.128/25]"
    cabled(folder, "[a, b]", given_link, hosts="a: {address: 192.168.100.7}, b: , c: , d: ")
    assert addresses(folder)[0]["a"] == "192.168.101.10/24 192.168.105.10/24"


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("[c, d], subnets: [10.0.0.0/16, 10.0.7.0/24]", "10.0.7.0/24 overlaps 10.0.0.0/16"),
        ("[c, d], subnets: [10.0.0.0/24, 192.168.101.0/25]", "overlaps 192.168.101.0/24, on a - b"),
        ("[c, d], subnets: [10.0.0.0/24, 192.168.96.0/21]", "overlaps 192.168.96.0/21"),
        ("[c, d], subnets: [10.0.0.0/24, 10.0.1.0/31]", "too small"),
        ("[c, d], subnets: [10.0.0.0/24, 10.0.1.1/24]", "expected an IPv4 subnet"),
        ("[c, d], ports: {a: 0}", "a is not on this link"),
    ],
)
def test_a_bad_link_is_refused_where_it_is_written(folder, second, words):
    addresses(cabled(folder, "[a, b]"))
    problem = cabled(folder, "[a, b]", second).problems()[0]
    assert problem.place.key.startswith("links[1].")
    assert words in problem.cause


def test_a_host_has_two_ports(folder):
    assert "only two ports" in cabled(folder, "[a, b]", "[a, c]", "[a, d]").problem().cause
    assert "this port" in str(
        cabled(folder, *(f"[a, {h}], ports: {{a: 0}}" for h in "bc")).problem()
    )


@given(st.lists(st.integers(2, 5), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_no_address_moves_when_hosts_and_links_are_added(sizes, random):
    def pinned(groups, lock):
        lock = pin_links(Fleet({}, tuple(Link(hosts=group) for group in groups)), lock)
        return lock, {entry for link in lock.links for entry in link.addresses.items()}

    groups = [[f"h{link}-{n}" for n in range(size)] for link, size in enumerate(sizes)]
    lock, before = pinned(groups, Lock())
    grown = [random.sample([*group, f"{group[0]}+"], len(group) + 1) for group in groups]
    grown = random.sample([*grown, ["x", "y"]], len(grown) + 1)
    _, after = pinned(grown, lock)
    assert before < after
    assert len({address.ip for _, both in after for address in both}) == 2 * len(after)


def test_more_links_than_one_private_range_holds():
    fleet = Fleet({}, tuple(Link(hosts=[f"a{n}", f"b{n}"]) for n in range(100)))
    subnets = [subnet for link in pin_links(fleet, Lock()).links for subnet in link.subnets]
    assert (len(set(subnets)), subnets[156]) == (200, IPv4Network("10.192.0.0/24"))
