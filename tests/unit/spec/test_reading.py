"""What a fleet's files mean: merging, and the ways in which people write a value."""

from operator import attrgetter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkform.roles import load_inventory
from sparkform.spec import BadInput, Model, Secret, find_inventory
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB, parse_count, parse_size


@pytest.mark.parametrize(
    ("keys", "attribute", "value"),
    [
        ("engine: vLLM, image: v, memory: 0.4", "engine", "vllm"),
        ("engine: llama-cpp", "engine", "llama.cpp"),
        ("engine: Llama_CPP", "engine", "llama.cpp"),
        ("task: embeddings", "task", "embed"),
        ("context: 32k", "context", 32768),
        ("context: 1M", "context", 1048576),
        ("context: '131,072'", "context", 131072),
        ("context: 010", "context", 10),
        ("memory: 70 GB", "memory", 70 * 10**9),
        ("memory: 70GiB", "memory", 70 * GIB),
        ("memory: 70\xa0GiB", "memory", 70 * GIB),
        ("memory: 1.5G", "memory", 3 * GIB // 2),
        ("memory: 40%", "memory", 0.4),
        ("memory: 1", "memory", 1.0),
        ('port: "8080"', "port", 8080),
        ("enabled: no", "enabled", False),
        ("alias: no", "alias", "no"),
        ("alias: 1.10", "alias", "1.10"),
        ("alias: 'null'", "alias", "null"),
        ("listen: 0.0.0.0, api_key: None", "bind_address", "0.0.0.0"),
        ("kv_cache_type: Q8_0", "kv_cache_type", "q8_0"),
        ("args: [--temp, 0.70]", "args", ("--temp", "0.70")),
        ("args: \"--temp 1 -r 'a b'\"", "args", ("--temp", "1", "-r", "a b")),
        ("env: {A: 007, B: {env: C}}", "env", {"A": "007", "B": Secret(env="C")}),
        ("llama_cpp: {ref: 0123456}", "llama_cpp.ref", "0123456"),
        ("llama_cpp: {ref: 12e4567}", "llama_cpp.ref", "12e4567"),
        ("llama_cpp: {cmake: {GGML_NATIVE: OFF}}", "llama_cpp.cmake", {"GGML_NATIVE": "OFF"}),
        ("llama_cpp: {cmake: {-DGGML_LTO: on}}", "llama_cpp.cmake", {"GGML_LTO": "on"}),
        ("mmproj: true", "mmproj", Model(repo="test/tiny-GGUF")),
        ("mmproj: F16", "mmproj", Model(repo="test/tiny-GGUF", quant="F16")),
        ("mmproj: false", "mmproj", None),
    ],
)
def test_a_spelling_means_what_its_writer_meant(folder, keys, attribute, value):
    found = attrgetter(attribute)(folder.service(keys).load().hosts["a"].services["chat"])
    assert found == value and isinstance(found, type(value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_marks_and_line_ends_change_nothing(folder, encoding, newline):
    text = "---\nhosts:\n  a:\n    storage: /mnt/modèles\n...\n".replace("\n", newline)
    assert folder.write(text.encode(encoding)).load().hosts["a"].storage == "/mnt/modèles"


@pytest.mark.parametrize("text", ["org/r:q4_0", "hf.co/org/r:Q4_0", "{repo: org/r, quant: Q4_0}"])
def test_spellings_of_one_model_share_a_name(folder, text):
    model = folder.service(model=text).load().hosts["a"].services["chat"].model
    assert str(model) == "org/r:Q4_0"


@given(st.integers(1, 10**6))
def test_units_are_exact(number):
    assert parse_count(f"{number}k") == parse_count(f"{number * 1024:,}") == number * 1024
    assert parse_size(f"{number} GB") == number * 10**9
    assert parse_size(f"{number}.5 gib") == number * GIB + GIB // 2


def test_later_files_win_and_maps_merge(folder):
    hosts = (
        folder.write(
            """
        hosts:
          a:
            groups: [first, second, all]
            ssh: {port: 2222}
            services: {chat: {slots: 2}, old: null}
          b:
          c: {address: null}
        """,
            all="""
        ssh: {user: nvidia, port: 22}
        packages: [nvtop, htop]
        services: {old: {model: org/old}}
        """,
            first="""
        packages: [jq]
        services: {chat: {model: org/chat, context: 1k, args: [--temp, 1], env: {A: a}}}
        """,
            second="services: {chat: {context: 2k, args: [--top-k, 2], env: {B: b}}}",
        )
        .load()
        .hosts
    )
    a, chat = hosts["a"], hosts["a"].services["chat"]
    assert (a.ssh.user, a.ssh.port, a.packages) == ("nvidia", 2222, ("jq",))
    assert list(a.services) == ["chat"]
    assert (chat.context, chat.slots, chat.args) == (2048, 2, ("--top-k", "2"))
    assert chat.env == {"A": "a", "B": "b"}
    assert [(hosts[n].address, *hosts[n].services) for n in "bc"] == [("b", "old"), ("c", "old")]


def test_models_secrets_and_sources_are_replaced_whole(folder):
    host = (
        folder.write(
            """
        hosts:
          a:
            llama_cpp: {archive: source.tar.gz, cmake: {B: 2}}
            hub: {token: {file: token}}
            models: {m: {repo: org/new}}
            services: {chat: {api_key: {file: key}, llama_cpp: {cmake: {C: 3}}}}
        """,
            all="""
        llama_cpp: {repo: "https://example.org/fork", ref: b1, cmake: {A: 1}}
        hub: {token: {env: TOKEN}}
        models: {m: {repo: org/old, quant: Q4_0, revision: v1}}
        services: {chat: {model: m, api_key: {env: KEY}}}
        """,
        )
        .load()
        .hosts["a"]
    )
    chat = host.services["chat"]
    assert chat.model == Model(repo="org/new")
    assert (str(chat.key), str(host.hub.token)) == ("key", "token")
    assert str(host.llama_cpp_for(chat)) == "archive:source.tar.gz"
    assert host.llama_cpp_for(chat).cmake == {"A": "1", "B": "2", "C": "3"}


def test_anchors_can_be_merged(folder):
    text = "hosts:\n  a: &base {packages: [jq], storage: /a}\n  b: {<<: *base, storage: /b}\n"
    b = folder.write(text).load().hosts["b"]
    assert (b.address, b.packages, b.storage) == ("b", ("jq",), "/b")


def test_only_the_controllers_paths_are_resolved_here(folder, controller):
    keys = "draft: {file: ~/d.gguf}, files: {t: t.jinja}, mmproj: {path: ~/p.gguf}, memory: 9 GB"
    host = folder.service(keys, host="storage: ~/models").load().hosts["a"]
    chat = host.services["chat"]
    assert (host.storage, chat.mmproj.path) == ("~/models", "~/p.gguf")
    assert chat.draft.file.path == controller / "d.gguf"
    assert chat.files["t"].path == folder.path / "t.jinja"


def test_the_inventory_is_found_by_path_name_variable_or_default(folder, monkeypatch):
    other = folder.host("").inventory.with_name("other.yml")
    other.touch()
    assert find_inventory() == folder.inventory
    assert find_inventory("other") == find_inventory(Path("inventories/other.yml")) == other
    monkeypatch.setenv("SPARKFORM_INVENTORY", "other")
    assert (find_inventory(), find_inventory("default")) == (other, folder.inventory)
    with pytest.raises(BadInput, match="default, other"):
        find_inventory("third")


@pytest.mark.parametrize(
    ("content", "token"),
    [(b"key\n", "key"), (b"\xef\xbb\xbfkey\r\n", "key"), (b"\n", None), (None, None)],
)
def test_a_secret_file_is_read_as_editors_save_it(tmp_path, content, token):
    if content:
        (tmp_path / "key").write_bytes(content)
    assert Secret(file=tmp_path / "key").reveal_token() == token


@pytest.mark.parametrize("value", ["#hunter2", "hunter2 two", "hunter2é"])
def test_a_key_that_a_server_would_misread_is_refused_unseen(monkeypatch, value):
    monkeypatch.setenv("KEY", value)
    with pytest.raises(Invalid, match=r"\$KEY is not a usable key") as raised:
        Secret(env="KEY").reveal_token()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("9101", 9101),
        ("-0.5", -0.5),
        ("True", True),
        ("'9101'", "9101"),
        ("no", "no"),
        ("007", "007"),
        ("1.10", "1.10"),
        ("2026-01-02", "2026-01-02"),
        ("[1, {a: false}]", [1, {"a": False}]),
    ],
)
def test_a_variable_is_typed_only_where_nothing_is_lost(folder, written, value):
    found = folder.host(f"vars: {{x: {written}}}").load().hosts["a"].vars["x"]
    assert (found, type(found)) == (value, type(value))


def test_variables_merge_like_any_key_and_reach_pyinfra(folder):
    inventory = "hosts: {a: {vars: {rack: {row: 2}, gone: null}}}"
    folder.write(inventory, all="vars: {site: studio, gone: 1, rack: {row: 1, side: left}}")
    ((_, data),) = load_inventory(folder.path)["all"]
    assert data["vars"] == {"site": "studio", "rack": {"row": 2, "side": "left"}}
    assert data["site"] == "studio"


@pytest.mark.parametrize("name", ["ssh_user", "_sudo", "sparkform"])
def test_a_variable_cannot_steer_pyinfra(folder, name):
    assert "a name for a variable" in str(folder.host(f"vars: {{{name}: x}}").problem())
