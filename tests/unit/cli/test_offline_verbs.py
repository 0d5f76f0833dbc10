"""What `check` and `render` print, and how they exit."""

import json
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from sparkform.resources.machine.platform.desired import STOCK_SPARK
from support.fleets import GEMMA, QWEN


@pytest.fixture
def studio(folder):
    return folder.write(
        """
        hosts:
          spark-a: {address: spark-a.local, groups: [chat]}
          spark-b:
            services:
              big:
                model: ggml-org/gpt-oss-120b-GGUF:MXFP4
                port: 30000
                context: 32768
                workers: [spark-c]
          spark-c:
          spark-d:
            services:
              coder:
                engine: vllm
                image: vllm-node
                model: google/gemma-4-E4B-it
                port: 8000
                memory: 0.4
        links:
          - hosts: [spark-b, spark-c]
        """,
        all="""
        ssh: {user: nvidia}
        llama_cpp: {ref: 0c1e57098bba43ac29e6e3b677cdceebdd22334f}
        models:
          gemma: ggml-org/gemma-4-31B-it-GGUF:Q4_0
        """,
        chat="""
        services:
          chat: {model: gemma, port: 30000, context: 8192, listen: lan, api_key: {env: CHAT_KEY}}
        """,
    )


@pytest.fixture
def closed_port():
    """Ours, so that nothing else answers there, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_check_shows_each_hosts_budget(studio, sparkform):
    status, output, errors = sparkform("check")
    assert (status, errors) == (0, "")
    assert output.count("119.6 GiB, as on a stock Spark\n  [#") == 4
    assert "start-up allowance: 32.0 GiB" in output
    assert output.endswith("default.yaml is valid, and fits.\n")


def test_check_as_json(studio, sparkform):
    hosts = json.loads(sparkform("check", "--json")[1])["hosts"]
    budgets = {name: host["memory"] for name, host in hosts.items()}
    assert [[*memory["services"]] for memory in budgets.values()] == [
        *(["chat"], ["big"], ["big"], ["coder"])
    ]
    for memory in budgets.values():
        (parts,) = memory["services"].values()
        assert (memory["total"], memory["reserve"]) == (STOCK_SPARK.memory, 8 * 2**30)
        assert sum(parts.values()) == 2 * parts["total"]
        assert memory["spare"] == memory["total"] - memory["reserve"] - parts["total"]
    # Each slot has its context in the full layers, and a window and a micro-batch in the others.
    slots = hosts["spark-a"]["sizes"]["chat"]["slots"]
    assert budgets["spark-a"]["services"]["chat"]["kv"] == slots * (8192 * 81920 + 2048 * 819200)


def test_render_prints_containers_too(studio, sparkform):
    status, output, errors = sparkform("render")
    assert (status, errors) == (0, "")
    assert "spark-d:/etc/systemd/system/sparkform-coder.service" in output
    assert "vllm serve /sparkform/model" in output


def test_render_can_be_limited_to_a_group(studio, sparkform):
    text = studio.inventory.read_text()
    studio.write(text.replace("memory: 0.4", "memory: 0.4\n        enabled: false"))
    hosts = json.loads(sparkform("render", "--json", "--limit", "chat")[1])["hosts"]
    assert list(hosts) == ["spark-a"]
    assert "--ctx-size 65536" in hosts["spark-a"]["/etc/systemd/system/sparkform-chat.service"]
    assert sparkform("render", "--limit", "spark-z")[0] == 2


@pytest.mark.parametrize("verb", ["check", "lock", "render"])
def test_bad_input_exits_with_2(folder, sparkform, verb):
    assert sparkform(verb)[0] == 2
    folder.service(model=f"{GEMMA}:Q3_K")
    status, output, errors = sparkform(verb)
    assert (status, output) == (2, "")
    assert errors.startswith("inventories/default.yaml:2: hosts.a.services.chat.model: ")


def test_an_overfilled_host_exits_with_2_and_is_still_reported(folder, sparkform):
    folder.service(model=f"{QWEN}:Q4_K_M")
    status, output, errors = sparkform("check", "--json")
    assert (status, sparkform("render")[0]) == (2, 2)
    assert json.loads(output)["hosts"]["a"]["memory"]["spare"] < 0
    assert "a would run out of memory" in errors


@pytest.mark.parametrize(
    "keys",
    [
        "hub: {endpoint: 'http://ADDRESS'}",
        "llama_cpp: {ref: b1, repo: 'http://ADDRESS/fork'}",
        "llama_cpp: {ref: b1, repo: 'git://ADDRESS/fork'}",
        "llama_cpp: {archive: 'http://ADDRESS/a.tgz'}",
    ],
)
def test_a_server_that_cannot_be_reached_exits_with_1(folder, sparkform, closed_port, pauses, keys):
    folder.service(host=keys.replace("ADDRESS", closed_port))
    status, _, errors = sparkform("lock")
    assert (status, folder.lock_file.exists()) == (1, False)
    assert "127.0.0.1" in errors
    assert "the controller's network" in errors


@pytest.mark.parametrize("answer", [429, 503, 200])
def test_a_hub_that_gives_no_answer_exits_with_1(folder, own_hub, sparkform, pauses, answer):
    own_hub.fail_next(answer, times=99)
    folder.service()
    assert (sparkform("check")[0], len(own_hub.requests)) == (1, 4)


def test_a_locked_check_loads_no_heavy_library(studio, sparkform):
    sparkform("lock")
    program = (
        "import sys; from sparkform.cli.main import main; status = main(['check']);"
        "print(status, *{'pyinfra', 'huggingface_hub', 'numpy', 'fabric'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("\n0\n")


def test_check_does_work_in_step_with_the_hosts(folder, sparkform):
    def calls(pairs):
        hosts = "".join(
            f"  a{n}: {{services: {{chat: {{workers: [b{n}]}}}}}}\n  b{n}:\n" for n in range(pairs)
        )
        links = "".join(f"- hosts: [a{n}, b{n}]\n" for n in range(pairs))
        folder.write(
            f"hosts:\n{hosts}links:\n{links}", all="services: {chat: {model: test/tiny-GGUF}}"
        )
        sparkform("lock")
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(None))
        try:
            assert sparkform("check", "--json", "--locked")[0] == 0
        finally:
            sys.setprofile(None)
        return len(events)

    few, more, many = calls(5), calls(10), calls(40)
    assert many - more < 1.1 * 6 * (more - few)


def test_a_newcomer_is_told_where_to_start(folder, sparkform):
    status, _, errors = sparkform()
    assert status == 2 and "read hosts, and write a fleet folder" in errors
    assert "`sparkform init HOST`" in sparkform("check")[2]
    assert sparkform("--version")[:2] == (0, f"sparkform {version('sparkform')}\n")
