import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.machine.platform.facts import Identity
from sparkform.spec.key import hash_of
from sparkform.spec.scalars import GIB
from sparkform.starter import folder as starter
from sparkform.starter.cables import links_from
from sparkform.starter.hosts import Found
from support.pages import ROOT

SPARK = Found("spark", Identity(True, "GX10", "7.5.0"), STOCK_SPARK, [0])
SMALL = Found("pc", Identity(False, "", None), replace(STOCK_SPARK, gpu=None, memory=8 * GIB), [])


def test_what_is_written_passes_check_whatever_the_names(folder, sparkform):
    odd = {"address": "fe80::1%eth0", "ssh": {"user": "007", "config": "/a b/#c: d, é"}}
    hosts = [("@local", {}, SPARK), ("null", odd, SPARK), ("1.5", {}, SMALL)]
    entries = [starter.HostEntry(*host, starter.default_model(host[2])) for host in hosts]
    folder.write(
        starter.inventory_text(entries, [{"@local": 0, "null": 0}], "sk-mine"),
        all=starter.shared_files()[starter.ALL],
    )
    assert sparkform("check")[::2] == (0, "")
    fleet = folder.load()
    assert fleet.links[0].hosts == ("@local", "null")
    assert fleet.hosts["null"].ssh.config.path == Path(odd["ssh"]["config"])
    assert [host.accelerator for host in fleet.hosts.values()] == ["cuda", "cuda", "cpu"]
    assert {gateway.listen for gateway in fleet.gateways.values()} == {"localhost"}
    assert "context" not in (text := folder.inventory.read_text())
    assert "sk-mine" not in text and text.count(hash_of("sk-mine")) == 1
    assert len(fleet.gateways) == 3


@pytest.mark.parametrize(
    ("memory", "others", "model"),
    [(119, 0, "gemma-31b"), (59, 0, "gemma-31b"), (59, 25, "gemma-e2b")],
)
def test_it_works_round_what_a_host_has(folder, sparkform, memory, others, model):
    profile, programs = replace(STOCK_SPARK, memory=memory * GIB), {"ollama": others * GIB}
    busy = replace(SPARK, profile=profile, ports={4001, 11434, 30000, 30001}, programs=programs)
    hosts = {"a": busy, "b": replace(SPARK, ports={4002})}
    entries = [
        starter.HostEntry(n, {}, one, starter.default_model(one)) for n, one in hosts.items()
    ]
    text = starter.inventory_text(entries, [], "sk-mine")
    folder.write(text, all=starter.shared_files()[starter.ALL])
    assert sparkform("check")[::2] == (0, "")
    a, b = folder.load().hosts.values()
    assert (a.memory.total, entries[0].model) == (memory * GIB, model)
    assert a.gateway == b.gateway and a.gateway.port == 4003
    assert a.services["chat"].port == 30002 and not b.services["chat"].has_own_port
    assert "Ollama seems to run on port 11434" in text


def git(*words):
    argv = "git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *words
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def test_a_clone_ignores_secrets_too(folder):
    Path("secrets").mkdir()
    Path(starter.KEYS_IGNORED).write_text(starter.shared_files()[starter.KEYS_IGNORED])
    Path(starter.KEY_FILE).write_text("key")
    for words in (["init"], ["add", "-A"], ["commit", "-m", "Fleet"], ["clone", ".", "clone"]):
        git(*words)
    Path("clone/secrets/ci").write_text("key")
    git("-C", "clone", "add", "-A")
    assert git("-C", "clone", "ls-files").split() == [starter.KEYS_IGNORED]


def test_a_secret_that_git_would_commit_is_refused(folder, sparkform):
    def said():
        return " ".join(sparkform("check")[2].split())

    folder.host("gateway: {keys: {ci: {file: ci.key}}}")
    Path("ci.key").write_text("key")
    assert not said()
    git("init")
    assert "keys.ci: git would commit ci.key" in said()
    git("add", "ci.key")
    Path(".gitignore").write_text("/ci.key")
    assert "git rm --cached ci.key" in said()
    git("rm", "--cached", "ci.key")
    assert not said()


def test_its_models_are_those_of_the_examples():
    examples = yaml.safe_load((ROOT / starter.ALL).read_text())["models"]
    assert {name: examples[name] for name in starter.MODELS} == starter.MODELS


@pytest.mark.parametrize(
    ("segments", "links"),
    [
        (["a0 b1"], [{"a": 0, "b": 1}]),
        (["a0", "b0"], []),
        (["a0 b0", "a1 b1"], [{"a": 0, "b": 0}]),
        (["a0 a1 b1 c0"], [{"a": 0, "b": 1, "c": 0}]),
        (["a0 a1"], []),
    ],
)
def test_cables_become_links(segments, links):
    groups = [[(end[0], int(end[1])) for end in segment.split()] for segment in segments]
    assert links_from({end: set(ends) - {end} for ends in groups for end in ends}) == links


@pytest.mark.skipif(Path("/etc/dgx-release").exists(), reason="this machine may be a Spark")
def test_on_a_machine_that_is_no_spark_it_says_what_to_do(folder, sparkform):
    status, _, errors = sparkform("init")
    assert status == 2 and "name a host" in errors and "demo" in errors
    assert not list(folder.path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["a b"], "is not an address"),
        (["--", "-oProxyCommand=x"], "is not an address"),
        (["@local", "--model=gemma-31"], "did you mean `gemma-31b`"),
        (["@local", "--llama-cpp=./absent"], "does not exist"),
        (["@local", "--listen=lan."], "is no keyword"),
        (["@local", "-i", "../up"], "not a name"),
    ],
)
def test_bad_arguments_are_refused(folder, sparkform, arguments, said):
    status, _, errors = sparkform("init", *arguments)
    assert status == 2 and said in errors


@pytest.mark.parametrize("name", ["default.yaml", "prod.yml"])
def test_it_never_displaces_an_inventory(folder, sparkform, name):
    path = folder.host("").inventory.rename(folder.inventory.with_name(name))
    status, _, errors = sparkform("init")
    assert status == 2 and "--folder" in errors
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("verb", "said"),
    [
        (["logs", "chta"], "did you mean `chat`"),
        (["tunnel", "chat"], "name one: a/chat, b/chat"),
        (["tunnel", "a/old"], "parked"),
        (["bench", "--llama-bench", "a/embed"], "not a llama.cpp chat service"),
        (["bench", "--llama-bench", "a/chat", "--depths", "deep"], "not a whole number"),
        (["bench", "--depths", "0"], "--llama-bench"),
    ],
)
def test_a_verb_needs_one_fit_service(folder, sparkform, verb, said):
    folder.write(
        """
        hosts:
          a:
            address: 127.0.0.1
            services:
              old: {model: a/b, enabled: false}
              embed: {model: a/b, task: embed, port: 30001}
          b: {address: 127.0.0.2}
        """,
        all="services: {chat: {model: a/b}}",
    )
    status, _, errors = sparkform(*verb)
    assert status == 2 and said in errors
