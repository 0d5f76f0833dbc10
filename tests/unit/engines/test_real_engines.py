"""Rendered commands against the real vLLM, SGLang and MAX. Each needs a venv's variable."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from sparkform.agent.bundle import agent_zip
from sparkform.agent.network import request
from sparkform.engines import sglang
from sparkform.engines.containers.flags import flags_in
from sparkform.engines.vllm import KNOWN_FLAGS
from sparkform.resources.workloads.services.host.health_request import is_answer, question
from support.fleets import as_started, command_of
from support.rig import until

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VLLM = "engine: vllm, image: vllm-node, model: google/gemma-4-E4B-it, port: 8000, memory: 0.4"
# Stops short of the engine, which needs a GPU.
PARSER = """
import json, sys
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
vllm.platforms._current_platform = CpuPlatform()
from vllm import envs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser"))
"""
PARSE = """
results = []
for argv, variables in json.load(sys.stdin):
    options = parser.parse_args(argv[1:])
    serve.validate(options)
    unknown = [n for n in variables if "VLLM_" in n and n not in envs.environment_variables]
    results.append(vars(options) | {"unknown": unknown})
print(json.dumps(results, default=str))
"""
# Builds vLLM's own application, and asks each of its routes with no key.
OPEN_ROUTES = """
from fastapi.testclient import TestClient
from vllm.entrypoints.launchers.app import build_app

def open_routes(argv):
    app = build_app(parser.parse_args(argv[1:]), ("generate",))
    client = TestClient(app, raise_server_exceptions=False)
    paths = {*app.openapi()["paths"], "/health", "/metrics"}
    asked = [(method, path) for path in sorted(paths) for method in ("GET", "POST")]
    return [" ".join(one) for one in asked if client.request(*one, json={}).status_code != 401]

print(json.dumps(list(map(open_routes, json.load(sys.stdin)))))
"""
FLAGS = """
print(json.dumps(list(parser._subparsers._group_actions[0].choices["serve"]._option_string_actions)))
"""
SGLANG = VLLM.replace("engine: vllm", "engine: sglang")
# Stops short of SGLang's own checks, which read the model and the GPU.
SGLANG_PARSER = """
import argparse, json, sys
from sglang.srt.server_args import ServerArgs
from sglang.srt.utils.server_args_config_parser import ConfigArgumentMerger

ServerArgs.add_cli_args(parser := argparse.ArgumentParser())
merge = ConfigArgumentMerger(parser).merge_config_with_args
parsed = [vars(parser.parse_args(merge(argv[3:]))) for argv in json.load(sys.stdin)]
print(json.dumps([parsed, list(parser._option_string_actions)], default=str))
"""


def ask_vllm(script, cases=None, **env):
    return ask("VLLM_VENV", PARSER + script, cases, **env)


def ask(venv, script, cases, **env):
    argv = [Path(os.environ[venv], "bin/python"), "-c", script]
    options = {"input": json.dumps(cases), "env": os.environ | env}
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def commands(folder, keys):
    folder.write(
        f"hosts:\n  a: {{services: {{chat: {{{keys}}}}}}}\n  b:\nlinks: [{{hosts: [a, b]}}]\n"
    )
    return [command_of(m) for node in folder.nodes().values() for m in node.members]


@pytest.mark.needs_venv("VLLM_VENV")
def test_vllm_parses_what_is_rendered(folder):
    speculation = """'{"model": "{draft}", "num_speculative_tokens": 3}'"""
    variants = [
        f"context: 8k, draft: google/gemma-4-E4B-it, args: [--speculative-config, {speculation}]",
        "task: embed, listen: lan, api_key: {env: KEY}, args: --attention-backend TRITON_ATTN",
        "workers: [b]",
        "workers: [b], parallel: pipeline",
    ]
    rendered = [command for keys in variants for command in commands(folder, f"{VLLM}, {keys}")]
    cases = [(c.argv, [*c.env, c.key_variable]) for c in rendered]
    parsed = chat, embed, head, worker, _, stage = ask_vllm(PARSE, cases)
    for options in parsed:
        assert (options["model_tag"], options["served_model_name"]) == (
            "/sparkform/model",
            ["chat"],
        )
        assert (options["gpu_memory_utilization"], options["unknown"]) == (0.4, [])
    assert (chat["host"], chat["port"], chat["max_model_len"]) == ("127.0.0.1", 8000, 8192)
    assert chat["speculative_config"]["model"] == "/sparkform/draft"
    assert (embed["runner"], embed["host"]) == ("pooling", "0.0.0.0")
    for rank, options in enumerate((head, worker)):
        assert (options["node_rank"], options["headless"]) == (rank, bool(rank))
        assert (options["nnodes"], options["tensor_parallel_size"]) == (2, 2)
        assert (options["master_addr"], options["master_port"]) == ("192.168.100.10", 50052)
    assert (stage["tensor_parallel_size"], stage["pipeline_parallel_size"]) == (1, 2)


@pytest.mark.needs_venv("VLLM_VENV")
def test_the_guard_closes_the_routes_that_vllm_leaves_open(folder, tmp_path):
    (agent := tmp_path / "onhost.pyz").write_bytes(agent_zip())
    (command,) = commands(folder, f"{VLLM}, api_key: {{env: KEY}}")
    cases = command.argv[:-2], command.argv
    alone, guarded = ask_vllm(OPEN_ROUTES, cases, PYTHONPATH=str(agent), VLLM_API_KEY="key")
    assert "POST /invocations" in alone
    assert guarded == ["GET /health", "GET /metrics"]


@pytest.mark.needs_venv("VLLM_VENV")
def test_no_flag_of_vllm_is_taken_for_the_start_of_another():
    flags = ask_vllm(FLAGS)
    assert len(flags) > 200
    assert [flag.name for flag in flags_in(flags, KNOWN_FLAGS)] == flags


@pytest.mark.needs_venv("SGLANG_VENV")
def test_sglang_parses_what_is_rendered(folder, tmp_path):
    variants = [
        "context: 8k, draft: google/gemma-4-26B-A4B-it-assistant",
        "task: embed, listen: lan, api_key: {env: KEY}, args: --attention-backend flashinfer",
        "workers: [b]",
        "workers: [b], parallel: pipeline",
    ]
    rendered = [command for keys in variants for command in commands(folder, f"{SGLANG}, {keys}")]
    cases = [as_started(command, tmp_path, key="#'0: \"{", available=2**27) for command in rendered]
    parsed, flags = ask("SGLANG_VENV", SGLANG_PARSER, cases)
    chat, embed, head, worker, _, stage = parsed
    for options in parsed:
        assert (options["model_path"], options["served_model_name"]) == ("/sparkform/model", "chat")
        assert options["mem_fraction_static"] == 0.3737 and options["enable_metrics"]
    assert (chat["host"], chat["port"], chat["context_length"]) == ("127.0.0.1", 8000, 8192)
    assert chat["speculative_draft_model_path"] == "/sparkform/draft"
    assert (embed["is_embedding"], embed["api_key"]) == (True, "#'0: \"{")
    for rank, options in enumerate((head, worker)):
        assert (options["node_rank"], options["nnodes"], options["tp_size"]) == (rank, 2, 2)
        assert options["dist_init_addr"] == "192.168.100.10:50052"
    assert (stage["tp_size"], stage["pp_size"]) == (1, 2)
    assert len(flags) > 200
    assert [flag.name for flag in flags_in(flags, sglang.KNOWN_FLAGS)] == flags


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download(
        CHAT_MODEL, local_dir=tmp_path_factory.mktemp("m"), allow_patterns=wanted
    )


@pytest.mark.needs_venv("MAX_VENV")
def test_max_answers_on_the_cpu(snapshot, folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    keys = f"engine: max, image: max, port: {port}, memory: 4 GiB, context: 512"
    keys += ", args: --quantization-encoding float32"
    folder.service(
        keys, model=f"{{file: {snapshot}}}", host="accelerator: cpu, memory: {total: 20G}"
    )
    (member,) = folder.nodes()["a"].members
    command = command_of(member)

    def outside(text):
        return text.replace("/sparkform/model", snapshot).replace("/sparkform", str(tmp_path))

    env = os.environ | {name: outside(value) for name, value in command.env.items()}
    env["PATH"] = f"{os.environ['MAX_VENV']}/bin:{env['PATH']}"
    server = subprocess.Popen(list(map(outside, command.argv)), env=env, start_new_session=True)
    try:
        until(lambda: server.poll() is not None or request(port, "/health")[0] == 200, 1500, 1)
        status, text = request(port, *question("chat", "chat"), timeout=300)
        assert status == 200 and is_answer("chat", text), text
        assert any(path.is_file() for path in (tmp_path / "cache").rglob("*"))
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
