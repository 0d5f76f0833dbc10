"""Which units are filtered, and how the tables are kept. The lab tries the rules themselves."""

import re
from dataclasses import replace
from subprocess import CompletedProcess

import pytest

from sparkform.agent.unit_text import words_of
from sparkform.resources.firewall.host import heads, nftables
from sparkform.resources.units.records import Record
from support.fleets import PAIR, stock_version

KEYS, MODEL = "image: local, memory: 0.4", "google/gemma-4-E4B-it"


def fence_of(member):
    """Give the arguments of its filter, which must be for the group id that it runs with."""
    text = stock_version(member).text
    gid = re.search(r"--user 0:(\d+)", text)[1]
    before, after = (" ".join(words_of(text, line)) for line in ("ExecStartPre", "ExecStopPost"))
    laid = re.search(rf"fence lay {gid} (.*)", before)
    assert bool(laid) == after.endswith(f"fence lift {gid}") == (gid != "0")
    return laid and laid[1]


@pytest.mark.parametrize(
    ("engine", "fence"),
    [
        ("vllm", "--api 8000"),
        ("sglang", "--api 8000"),
        ("container, command: 'trtllm-serve {model} --host {host}'", "--api 8000"),
        ("container, command: 'whisper {model} --host {host}'", None),
        ("max", None),
    ],
)
def test_an_engine_with_ranks_is_filtered_even_on_one_host(folder, engine, fence):
    node = folder.service(f"engine: {engine}, port: 8000, {KEYS}", model=MODEL).nodes()["a"]
    assert fence_of(node.members[0]) == fence


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_each_rank_admits_the_link_addresses_of_the_others(folder, engine):
    service = f"{{engine: {engine}, port: 8000, {KEYS}, model: {MODEL}, workers: b}}"
    hosts = f"hosts: {{b: , c: , a: {{services: {{chat: {service}}}}}}}"
    (head,) = folder.write(f"{hosts}\nlinks: [{{hosts: [a, b, c]}}]").nodes()["a"].members
    assert fence_of(head) == "--api 8000 --peer 192.168.100.11 --peer 192.168.101.11"
    assert fence_of(head.on("b")) == "--peer 192.168.100.10 --peer 192.168.101.10"


def test_a_heads_workers_are_guarded_until_it_is_parked(folder):
    (head,) = folder.write(PAIR).nodes()["a"].members
    record = Record(stock_version(head))
    assert "head" in words_of(record.current.text, "ExecStartPre")
    assert heads.workers_of([record]) == ["192.168.100.11:50052"]
    assert not heads.workers_of([replace(record, parked=True), Record(stock_version(head.on("b")))])


@pytest.fixture
def kernel(root, monkeypatch):
    """The tables that `nft` would hold, by name."""
    tables = {}

    def run(*argv, check=True):
        if argv[1] == "delete":
            tables.pop(argv[-1], None)
        elif found := re.search(r"table inet (\S+) {(.*)", argv[1], re.DOTALL):
            tables[found[1]] = found[2]
        return CompletedProcess(argv, 0, "".join(f"table inet {name}\n" for name in tables))

    monkeypatch.setattr(nftables, "run", run)
    return tables


def test_a_flush_is_undone_but_for_what_was_lifted(kernel):
    for name, rule in (("kept", "accept"), ("kept", "drop"), ("lifted", "drop")):
        nftables.install(name, {"output": [rule]})
    nftables.remove("lifted")
    before = dict(kernel)
    kernel.clear()
    nftables.restore()
    assert kernel == before and list(kernel) == ["kept"] and "drop" in kernel["kept"]
