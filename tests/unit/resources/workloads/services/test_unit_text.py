"""A unit changes with each of its inputs, and with nothing else."""

import codecs
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkform.agent.unit_text import command, revision
from sparkform.resources.content.builds.desired import build_of
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.machine.platform.facts import Gpu, Toolkit
from support import gguf_models as models
from support.fleets import TINY, stock_version


@pytest.fixture
def member(folder):
    folder.service()
    models.write_sparse(folder.path / "m.gguf", models.TINY)

    def chat(keys="", **more):
        return folder.service(keys, **{"model": "{file: m.gguf}"} | more).nodes()["a"].members[0]

    return chat


def text(member, profile=STOCK_SPARK):
    return stock_version(member, profile).text


def test_each_input_gives_another_unit(member):
    settings = [
        *(
            "",
            "port: 30001",
            "context: 4k",
            "slots: 2",
            "alias: other",
            "task: embed",
            "ubatch: 64",
        ),
        *("api_key: {env: K}", "listen: lan, api_key: none", "kv_cache_type: q8_0", "memory: 9 GB"),
        *("args: --temp 1", "env: {A: 1}", "env: {A: 2}", "env: {A: {env: A}}", f"draft: {TINY}"),
        *("files: {t: m.gguf}", f"llama_cpp: {{ref: {'a' * 40}}}", "llama_cpp: {cmake: {A: 1}}"),
    ]
    texts = [text(member(keys)) for keys in settings]
    texts += [text(member(host=keys)) for keys in ("storage: /mnt", "accelerator: cpu")]
    texts.append(text(member(model=TINY)))
    assert len(set(texts)) == len(texts)


def test_the_contents_of_a_file_are_an_input(member, folder):
    def with_template(content):
        (folder.path / "t.jinja").write_text(content)
        return text(member("files: {t.jinja: t.jinja}"))

    assert with_template("one") == with_template("one") != with_template("two")


def test_nothing_else_changes_it(member, monkeypatch):
    keys = "api_key: {env: K}, env: {A: 1, B: 2}, context: 32k"
    original = text(member(keys))
    monkeypatch.setenv("K", "hunter2")
    unrelated = "address: b, packages: jq, download: controller, memory: {reserve: 1 GB}"
    rebooted = replace(STOCK_SPARK, memory=STOCK_SPARK.memory + 4096, gpu=Gpu("x", (12, 1), "590"))
    assert text(member(keys, host=unrelated), rebooted) == original
    assert text(member("context: 32768, env: {B: 2, A: 1}, api_key: {env: K}")) == original
    assert "hunter2" not in original


def test_the_sandbox_holds_nothing_that_cuda_may_not_pass(member):
    lines = text(member()).splitlines()
    forbidden = "PrivateDevices DevicePolicy DeviceAllow ProcSubset MemoryDenyWriteExecute"
    forbidden += " ProtectClock ProtectKernelLogs MemoryMax"
    assert not [line for line in lines if line.startswith(tuple(forbidden.split()))]
    assert {"User=sparkform", "OOMScoreAdjust=1000", "StartLimitIntervalSec=0"} <= set(lines)


@pytest.mark.parametrize(
    ("keys", "host", "last"),
    [
        ("", "", ["glibc.malloc.hugetlb=1"]),
        ("env: {GLIBC_TUNABLES: glibc.malloc.hugetlb=0}", "", ["glibc.malloc.hugetlb=0"]),
        ("", "accelerator: cpu", []),
    ],
)
def test_a_server_on_a_gpu_takes_huge_pages_unless_its_env_declines(member, keys, host, last):
    values = re.findall(r'Environment="?GLIBC_TUNABLES=([^"\n]*)', text(member(keys, host=host)))
    assert values[-1:] == last


def test_a_home_path_is_the_hosts(member, controller):
    chat = member("memory: 9 GB", model="{path: ~/m.gguf}")
    profile = replace(STOCK_SPARK, home="/home/owner")
    assert 'BindReadOnlyPaths="/home/owner/m.gguf"' in text(chat, profile)
    stored = text(member(host="storage: ~/models"), profile)
    assert "--model /home/owner/models/sparkform/models/" in stored
    assert str(controller) not in stored


def test_a_worker_admits_only_its_head(folder):
    nodes = folder.write(
        f"hosts: {{b: , a: {{services: {{chat: {{model: {TINY}, workers: b}}}}}}}}\n"
        "links: [{hosts: [a, b]}]"
    ).nodes()
    head, worker = (nodes[name].members[0] for name in "ab")
    assert "IPAddressDeny=any\nIPAddressAllow=192.168.100.10\n" in text(worker)
    assert "--host 192.168.100.11 " in text(worker)
    assert build_of(worker, STOCK_SPARK).id == build_of(head, STOCK_SPARK).id


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("a/b.c", "a/b.c"),
        ("", '""'),
        (";", '";"'),
        ("100%h", "100%%h"),
        ("${HOME}", '"$${HOME}"'),
        ('{"a": 1}', r'"{\"a\": 1}"'),
        ("a\\", r'"a\\"'),
        ("a\nUser=root", r'"a\x0aUser=root"'),
    ],
)
def test_quoting(word, written):
    assert command(["p", word]) == f"p {written}"


@given(st.lists(st.text(st.sampled_from("a -\\\"'%$;#\n\t"), max_size=6), max_size=4))
def test_any_words_come_back_as_they_were(words):
    line = command(["p", *words]).replace("\\\n", " ")
    written = re.findall(r'"((?:[^"\\]|\\.)*)"|(\S+)', line)
    read = [codecs.decode(quoted, "unicode_escape") or bare for quoted, bare in written]
    assert "\n" not in line
    assert [word.replace("%%", "%").replace("$$", "$") for word in read] == ["p", *words]


def test_each_input_gives_another_build(member):
    changes = [
        {},
        {"machine": "x86_64"},
        {"processor": "other"},
        {"libc": "2.41"},
        {"compiler": "14"},
        {"has_rdma": False},
        {"gpu": Gpu("H100", (9, 0), "580")},
        {"cuda": Toolkit(STOCK_SPARK.cuda.nvcc, (13, 1))},
    ]
    builds = [build_of(member(), replace(STOCK_SPARK, **change)) for change in changes]
    hosts = f"llama_cpp: {{ref: {'a' * 40}}}", "llama_cpp: {cmake: {A: 1}}", "accelerator: cpu"
    builds += [build_of(member(host=keys), STOCK_SPARK) for keys in hosts]
    assert len({build.id for build in builds}) == len(builds)
    assert build_of(member("context: 1k", host="storage: /mnt"), STOCK_SPARK).id == builds[0].id


@pytest.mark.parametrize(("capability", "name"), [((12, 1), "121a-real"), ((9, 0), "90-real")])
def test_the_architecture_follows_the_gpu(member, capability, name):
    cmake = build_of(member(), replace(STOCK_SPARK, gpu=Gpu("", capability, ""))).cmake
    assert cmake["CMAKE_CUDA_ARCHITECTURES"] == name
    assert (cmake["GGML_CUDA"], cmake["GGML_RPC"]) == ("ON", "ON")


def test_no_swap_and_a_cache_for_cuda_need_no_restart(member):
    now, cache = text(member()), "/var/cache/sparkform/sparkform-chat.service"
    added = f"MemorySwapMax=0\nEnvironment=CUDA_CACHE_PATH={cache}\nReadWritePaths=-{cache}\n"
    assert added in now and revision(now.replace(added, "")) == revision(now)
