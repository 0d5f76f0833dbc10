"""A mistake is reported once, with its file, line, key, cause and fix."""

import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sparkform.fleet.secrets import check_secrets
from sparkform.spec import BadInput, Host, Service


def refusals(folder):
    with pytest.raises(BadInput) as raised:
        folder.load()
    return raised.value.problems


def refusal(folder):
    (problem,) = refusals(folder)
    return problem


def test_every_mistake_is_shown_at_once_and_once(folder):
    folder.write(
        """
        hosts:
          a:
            groups: [chat]
            services:
              chat:
                contxt: 8k
                listen: lan
          b:
            groups: [chat]
            storage: /a
            storage: /b
        links:
          - hosts: [a, c]
        """,
        chat="""
        models:
          broken: {repo: org/m, file: m.gguf}
          good: org/m
        services:
          chat: {model: good, slots: many}
          other: {model: broken, port: 30001, args: [-c, 1]}
        """,
    )
    problems = refusals(folder)
    assert [str(problem.place) for problem in problems] == [
        "group_data/chat.yaml:2: models.broken",
        "group_data/chat.yaml:5: services.chat.slots",
        "group_data/chat.yaml:6: services.other.args[0]",
        "inventories/default.yaml:6: hosts.a.services.chat.contxt",
        "inventories/default.yaml:7: hosts.a.services.chat.listen",
        "inventories/default.yaml:11: hosts.b.storage",
        "inventories/default.yaml:13: links[0].hosts[1]",
    ]
    assert str(problems[3]).endswith("contxt: unknown key\n    fix: did you mean `context`?")
    assert problems[5].cause == "duplicate key; it is also on line 10"


@pytest.mark.parametrize(
    ("keys", "key", "words"),
    [
        ("memory: 112", "memory", "write `112 GiB` or `112 GB`"),
        ("memory: 112%", "memory", "not a fraction"),
        ("memory: 0 GB", "memory", "no memory"),
        ("gpu_memory_utilization: 112", "gpu_memory_utilization", "did you mean `memory`?"),
        ("ctx-size: 1", "ctx-size", "did you mean `context`?"),
        ("storage: /x", "storage", "belongs to the host"),
        ("context: 8.192", "context", "not a whole number"),
        ("context: 0", "context", "at least 1"),
        ("port: 80", "port", "at least 1024"),
        ("engine: vlm", "engine", "did you mean `vllm`?"),
        ("enabled: maybe", "enabled", "true or false"),
        ("listen: lan", "listen", "needs a key"),
        ("image: x", "image", "does not apply"),
        ("workers: [b]", "workers[0]", "no host is named `b`"),
        ("workers: [a]", "workers[0]", "already serves"),
        ("workers: {b: 1}, split: {a: 1, b: 1}", "workers", "expected a list"),
        ("split: {a: 1}", "split", "add `workers`"),
        ("draft: tiny.gguf", "draft", "looks like a file"),
        ("draft: nameless", "draft", "no model is named `nameless`"),
        ("draft: {path: /m.gguf}", "draft", "add `memory:`"),
        ("draft: org/d, task: embed", "draft", "only a chat service"),
        ("llama_cpp: {ref: b1, archive: a.tgz}", "llama_cpp", "one source"),
        ("llama_cpp: {tag: b1}", "llama_cpp.tag", "did you mean `ref`?"),
        ("llama_cpp: {ref: --upload-pack=x}", "llama_cpp.ref", "not a branch"),
        ("llama_cpp: {cmake: {GGML_CUDA: OFF}}", "llama_cpp.cmake.GGML_CUDA", "`accelerator`"),
        ("files: {../x: y}", "files.../x", "not a usable name"),
        ('alias: "a\\0"', "alias", "cannot be passed"),
    ],
)
def test_a_bad_service_key(folder, keys, key, words):
    problem = refusal(folder.service(keys))
    assert (problem.place.line, problem.place.key) == (2, f"hosts.a.services.chat.{key}")
    assert words in str(problem)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "no hosts"),
        ("hosts: [a]", 1, "no hosts"),
        ("hosts: {a: }\nssh: {}", 2, "group_data/all.yaml"),
        ("hosts:\n  nvidia@a:", 2, "a user goes under `ssh`"),
        ("hosts:\n  a: 10.0.0.1", 2, "expected a map"),
        ("hosts:\n  a: {address: x}\n  b: {address: x}", 3, "same address"),
        ("hosts:\n  a: {address: x, ssh: {port: 1, user: '?'}}\n  x:", 2, "not a user name"),
        ("hosts:\n  a: {groups: [chat]}", 2, "create group_data/chat.yaml"),
        ("hosts:\n  a: {groups: [[chat]]}", 2, "expected text"),
        ("hosts:\n  a: {storage: models}", 2, "not a full path"),
        ("hosts:\n  a: {port: 1}", 2, "belongs to a service"),
        ("hosts:\n  a: {proxy: 'name:3128'}", 2, "not an HTTP address"),
        ("hosts:\n  a:\n    services:\n      x: {port: 2000}", 4, "`model` is missing"),
        (
            "hosts:\n  a: {services: {x: &x {model: o/m, port: 8080}, y: *x}}",
            2,
            "also listens",
        ),
        ("hosts:\n  a: {services: {x: {model: o/m, engine: max, image: m}}}", 2, "add `memory:`"),
        ("hosts:\n\ta:", 2, "not tabs"),
        ("hosts:\n  @local:", 2, '"@local"'),
        ("```yaml\nhosts: {a: }\n```", 1, "Markdown"),
        ("hosts:\n  a:\n    storage: \xa0/x", 3, "no-break"),
        ("hosts:\n  a:\n    storage:\xa0/x", 3, "no-break"),
        ("hosts:\n\xa0\xa0a:", 2, "no-break"),
        (b"hosts:\n  a: {storage: /caf\xe9/x}", 2, "save it as UTF-8"),
        ("hosts: {a: }\n---\nhosts: {b: }", 3, "second document"),
        ("hosts: !!python/object:os.system {}", 1, "tags"),
        ("hosts: &x {a: *x}", 1, "no earlier"),
        ("hosts: {a: , b: }\nlinks: {hosts: [a, b]}", 2, "dash"),
        ("hosts: {a: , b: }\nlinks: [[a, b]]", 2, "expected a map"),
        ("hosts: {a: , b: }\nlinks: [{hosts: [a, a]}]", 2, "two or more different"),
        ("hosts: {a: , b: }\nlinks:\n- hosts: [a, b]\n- hosts: [b, a]", 4, "already linked"),
        ("hosts: {a: , b: }\nlinks: [{hosts: [a, b], subnets: [10.0.0.0/24]}]", 2, "give two"),
        ("hosts:\n  b:\n  a: {services: {x: {model: o/m, workers: b}}}", 3, "no link joins"),
    ],
)
def test_a_bad_inventory(folder, text, line, words):
    problem = refusal(folder.write(text))
    assert (problem.place.file, problem.place.line) == ("inventories/default.yaml", line)
    assert words in str(problem)


@pytest.mark.parametrize(
    "keys",
    [
        "api_key: sk-hunter2",
        "api_key: [sk-hunter2]",
        "api_key: {env: sk-hunter2}",
        "api_key: {sk-hunter2: x}",
        "api_key: {value: sk-hunter2}",
        'api_key: "sk-hunter2',
        "env: {HF_TOKEN: sk-hunter2}",
        "env: {X: {env: sk-hunter2}}",
        "args: [--api-key, sk-hunter2]",
        "args: [--api-key=sk-hunter2]",
        "args: ['--hf-token sk-hunter2']",
        'args: "--api-key \'sk-hunter2"',
        "llama_cpp: {ref: b1, repo: 'https://me:sk-hunter2@example.org/x'}",
    ],
)
def test_a_pasted_secret_is_refused_and_never_shown(folder, keys):
    assert "hunter2" not in str(refusal(folder.service(keys)))


@pytest.mark.parametrize("keys", ["proxy: '{}'", "hub: {{endpoint: '{}'}}"])
@pytest.mark.parametrize("login", ["me:hunter2", "hunter2", "me:1/hunter2"])
def test_a_login_in_an_address_is_refused_and_never_shown(folder, keys, login):
    problem = refusal(folder.host(keys.format(f"http://{login}@example.org:3128")))
    assert "login" in problem.cause and "hunter2" not in str(problem)


def test_a_proxy_with_a_password_is_a_secret(folder, monkeypatch):
    fleet = folder.host("proxy: {env: GATE}").load()
    for value, cause in (("", "is not set"), ("me:hunter2@example.org", "not an HTTP address")):
        monkeypatch.setenv("GATE", value)
        with pytest.raises(BadInput, match=f"proxy: .*{cause}") as refused:
            check_secrets(fleet)
        assert "hunter2" not in str(refused.value)
    monkeypatch.setenv("GATE", url := "http://me:hunter2@example.org:3128")
    assert fleet.hosts["a"].proxy_url() == url and "hunter2" not in repr(fleet.hosts)


def test_destroy_needs_nothing_but_the_way_in(folder):
    def load_for_destroy():
        program = "import sparkform.roles as roles; roles.load_inventory(pinned=False)"
        return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    service = "{model: o/gone, port: 30000, files: {template: gone.jinja}}"
    folder.host(f"proxy: {{env: GATE}}, services: {{chat: {service}}}")
    assert load_for_destroy().returncode == 0
    folder.host("ssh: {key: gone}")
    assert "ssh.key: " in load_for_destroy().stderr


_DOUBLINGS = "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(25))
_NESTINGS = "".join(f"k{n + 1}: &k{n + 1} [*k{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("#" * 2**20 + "\n", "larger than 1 MiB", id="size"),
        pytest.param("hosts: " + "[" * 33 + "]" * 33, "nested more than 32", id="depth"),
        pytest.param("hosts: " + "[" * 50_000, "nest", id="depth past the stack"),
        pytest.param(f"k0: &k0 x\n{_NESTINGS}", "nested more than 32", id="depth by alias"),
        pytest.param(f"k0: &k0 x\n{_DOUBLINGS}", "more than 100000", id="aliases"),
        pytest.param(f"a: &a {'x' * 10**5}\nb: [{'*a,' * 999}]", "more than 100000", id="text"),
        pytest.param(f"? {'x' * 10**5}\n: [{'a,' * 999}]", "more than 100000", id="long key"),
    ],
)
def test_a_limit_is_refused_before_it_is_passed(folder, text, cause):
    assert cause in refusal(folder.write(text)).cause


_WORDS = st.sampled_from(["a", "o/m", "0", "-1", "true", "null", "''", "/x", "1e999", "env", "é"])
_VALUES = st.recursive(
    _WORDS,
    lambda inner: inner.map("[{}]".format) | st.builds("{{{}: {}}}".format, _WORDS, inner),
    max_leaves=3,
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([*Host.model_fields]), st.sampled_from([*Service.model_fields]), st.data())
def test_any_value_is_accepted_or_placed(folder, host_key, service_key, data):
    folder.write(
        f"hosts:\n  a: {{{host_key}: {data.draw(_VALUES)}}}\n"
        f"  b: {{services: {{chat: {{{service_key}: {data.draw(_VALUES)}}}}}}}",
        all="services: {chat: {model: o/m}}",
    )
    try:
        assert list(folder.load().hosts) == ["a", "b"]
    except BadInput as error:
        assert all(p.place.file and p.place.line and p.cause and p.fix for p in error.problems)
