"""A fleet that is far too large is refused before the work, and mistakes are not endless."""

from difflib import SequenceMatcher

import pytest

from sparkform.spec import BadInput
from sparkform.spec.problems import suggest


def hosts(count, entry=""):
    return "hosts:\n" + "".join(f"  h{n}: {entry.replace('#', str(n))}\n" for n in range(count))


def services(count, keys=""):
    entries = (f"  s{n}: {{model: o/m, port: {2000 + n}, {keys}}}\n" for n in range(count))
    return f"services:\n{''.join(entries)}"


LIMITS = {
    "4096 hosts": (hosts(4097), ""),
    "4096 links": (f"{hosts(2)}links: [{'a,' * 4097}]", ""),
    "50000 services": (hosts(200), services(251)),
    "1000 services on one host": (hosts(1), services(1001)),
    "1000000 values": (hosts(101), f"packages: {'a,' * 10_000}"),
    "100000 values in one host": (hosts(1), f"packages: {'a,' * 100_000}"),
    "300000 values in the fleet's files": (hosts(1), f"packages: a{',' * 300_000}"),
    "4096 items": (hosts(1), f"prefetch: {'a,' * 4097}"),
    "4096 items in a list": (hosts(1), services(1, f"args: {'a ' * 4097}")),
    "131072 letters": (hosts(1), services(1, f"args: [{'a' * 131073}]")),
    "4096 shards": (hosts(1), "models: {m: {path: /m-00001-of-99999.gguf}}"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_is_named_and_placed(folder, limit):
    inventory, group = LIMITS[limit]
    problem = folder.write(inventory, all=group).problem()
    assert problem.place.line and f"passes the limit of {limit}" in problem.cause


def test_workers_count_as_services(folder, monkeypatch):
    monkeypatch.setattr("sparkform.spec.rules.MAX_HOST_SERVICES", 2)
    inventory = hosts(3, "{services: {s: {model: o/m, workers: [w]}}}")
    folder.write(f"{inventory}  w:\nlinks: [{{hosts: [h0, h1, h2, w]}}]")
    assert folder.problem().place.key == "hosts.w"


@pytest.mark.parametrize(
    "entry", ["{groups: [g#]}", "{port#: 1}", "{services: {s: {model: o/m, workers: [w#]}}}"]
)
def test_the_search_for_mistakes_ends(folder, entry):
    with pytest.raises(
        BadInput, match=r"more than 100 mistakes\. Mend these, and rerun\.$"
    ) as error:
        folder.write(hosts(120, entry)).load()
    assert (len(error.value.problems), str(error.value).count("fix: ")) == (101, 100)


@pytest.mark.parametrize("word", ["sprak-1234-a", "spark-1234-"])
def test_a_slip_is_found_among_many_names_by_few_comparisons(monkeypatch, word):
    compared, ratio = [], SequenceMatcher.ratio
    monkeypatch.setattr(SequenceMatcher, "ratio", lambda self: compared.append(1) or ratio(self))
    assert suggest(word, (f"spark-{n}-a" for n in range(4000))) == "did you mean `spark-1234-a`?"
    assert len(compared) < 200


def test_a_link_for_which_no_subnet_is_left_is_refused(folder, monkeypatch):
    monkeypatch.setattr("sparkform.fleet.addresses._free_subnets", lambda used: iter(()))
    folder.write(f"{hosts(2)}links: [{{hosts: [h0, h1]}}]")
    assert folder.problem().cause == "no private subnet is left for it"
