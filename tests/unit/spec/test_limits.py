"""What is far too large is refused, and mistakes are not endless."""

import pytest

from sparkform.spec import BadInput


def hosts(count, entry=""):
    return "hosts:\n" + "".join(f"  h{n}: {entry.replace('#', str(n))}\n" for n in range(count))


def services(count, keys=""):
    entries = (f"  s{n}: {{model: o/m, port: {2000 + n}, {keys}}}\n" for n in range(count))
    return f"services:\n{''.join(entries)}"


def test_a_command_that_is_too_long_is_refused_and_placed(folder):
    problem = folder.write(hosts(1), all=services(1, f"args: [{'a' * 131073}]")).problem()
    assert problem.place.line and "passes the limit of 131072 letters" in problem.cause


@pytest.mark.parametrize(
    "entry", ["{groups: [g#]}", "{port#: 1}", "{services: {s: {model: o/m, workers: [w#]}}}"]
)
def test_the_search_for_mistakes_ends(folder, entry):
    with pytest.raises(
        BadInput, match=r"more than 100 mistakes\. Mend these, and rerun\.$"
    ) as error:
        folder.write(hosts(120, entry)).load()
    assert (len(error.value.problems), str(error.value).count("fix: ")) == (101, 100)


def test_a_link_for_which_no_subnet_is_left_is_refused(folder, monkeypatch):
    monkeypatch.setattr("sparkform.fleet.addresses._free_subnets", lambda used: iter(()))
    folder.write(f"{hosts(2)}links: [{{hosts: [h0, h1]}}]")
    assert folder.problem().cause == "no private subnet is left for it"
