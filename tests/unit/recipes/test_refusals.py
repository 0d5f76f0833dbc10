"""What cannot be carried over is named, and nothing is printed."""

import pytest
import yaml

VLLM = "vllm serve {model}"
SGLANG = "sglang serve --model-path {model}"
LLAMA = "llama-server -hf {model}"
HUB_TOKEN = "hf_" + "x" * 30


@pytest.fixture
def refused(sparkform, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, *options, **keys):
        recipe = {"model": "acme/owl", "container": "acme/serve:7", "command": command} | keys
        (tmp_path / "owl.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
        status, out, err = sparkform("import", "owl.yaml", *options)
        assert (status, out) == (2, "")
        return err

    return run


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{VLLM} --gpu-memory-utilization 80", "gigabytes or a percentage"),
        (f"{VLLM} --gpu-memory-utilization nan", "not a number above 0"),
        (f"{VLLM} --kv-transfer-config '{{}}'", "the budget cannot count"),
        (f"{VLLM} --port 70000", "`port`: is out of range"),
        (f"{VLLM} -tp 2", "runs on 2 hosts, but --workers names none"),
        (f"{VLLM} -tp 2 -pp 2", "both tensor and pipeline"),
        (f"{VLLM} -dp 2", "data parallelism"),
        (f"{VLLM} --tokenizer acme/words", "names a repository"),
        (f"{VLLM} --speculative-config eagle", "not a JSON object"),
        (f"{VLLM} --seed {{modle}}", "did you mean `model`?"),
        (f"{VLLM} --seed $SEED", "expands a variable"),
        (f'{VLLM} --seed "${{SEED}}"', "expands a variable"),
        (f"{VLLM} | tee log", "has a pipe"),
        (f"{VLLM} --hf-overrides " + '{"a":1,"b":2}', "unquoted braces"),
        (f"{VLLM} --seed '1", "unclosed quote"),
        (f"{VLLM} \\\n # --seed 1 \\\n --seed 2", "more than one command"),
        (f"pip install owl\n{VLLM}", "more than one command"),
        ("vllm serve /models/owl", "not named by its repository"),
        (f"{SGLANG} --tp 2", "runs on 2 hosts, but --workers names none"),
        ("max serve --model {model} --api-key k", "cannot enforce"),
        ("max serve --devices gpu:0,1", "one GPU"),
        (f"{LLAMA} -ctk q3_9", "`kv_cache_type`"),
        (f"{LLAMA} -np 512", "`slots`: is out of range"),
        (f"{LLAMA} --api-prefix /owl", "health probe"),
        (f"{LLAMA} -md /models/chick.gguf", "the draft is a file"),
        ("roost {model}", "has no `--port`"),
        ("roost --port 9000", "never names the model"),
    ],
)
def test_a_command_is_refused(refused, command, cause):
    assert cause in refused(command)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"mods": ["mods/perch"]}, "mods[0]: the mod `perch` is not supplied"),
        ({"mods": ["../perch"]}, "is not a mod's name"),
        ({"mods": ["perch", "mods/perch"]}, "two mods have one name"),
        ({"mods": "perch"}, "expected a list"),
        ({"pre_exec": ["true"]}, "pre_exec: sparkform runs mods, and no other hook"),
        ({"overrides": [{"when": {"nodes": 2}}]}, "overrides: depends on hosts"),
        ({"executor_config": {"volumes": ["/a:/b"]}}, "executor_config.volumes"),
        ({"build_args": ["--patch", "7"]}, "asks for a custom image"),
        ({"enw": {"A": "1"}}, "did you mean `env`?"),
        ({"min_nodes": 2}, "the recipe's own limits"),
        ({"include": "@birds/base"}, "not a file in the same folder"),
        ({"include": "owl"}, "includes itself"),
        ({"env": {"A": "{launch.node_rank}"}}, "env.A: `{launch.node_rank}` is known only"),
        ({"env": {"A": "$HOME/a"}, "recipe_version": "1"}, "env.A: expands a variable"),
        ({"env": {"A B": "1"}}, "not a variable's name"),
        ({"defaults": {"model": "x{model}"}}, "defined by itself"),
    ],
)
def test_a_key_is_refused(refused, keys, cause):
    assert cause in refused(VLLM, **keys)


def test_every_reason_is_given_with_its_line(refused):
    errors = refused(f"{VLLM} -tp 2", "--mods", "here", post_exec=["true"], mods=["perch"])
    assert [line.split(": ")[:2] for line in errors.splitlines()[::2]] == [
        ["owl.yaml:3", "command"],
        ["owl.yaml:4", "post_exec"],
        ["owl.yaml:7", "mods[0]"],
    ]
    assert "here/perch/run.sh does not exist" in errors


@pytest.mark.parametrize(("workers", "cause"), [("b,b", "twice"), ("me@b", "no host name")])
def test_workers_are_hosts_names(refused, workers, cause):
    assert cause in refused(f"{VLLM} -tp 3", "--workers", workers)


@pytest.mark.parametrize(
    "flags",
    [
        "--admin-password swordfish",
        """--loader '{"access_token": "swordfish"}'""",
        "--loader {store_secret}",
        "--served-model-name {store_secret}",
        "--api-key 'swordfish",
        "--api-key swordfish && true",
        f"--loader {HUB_TOKEN}",
        f"--max-model-len {HUB_TOKEN}",
    ],
)
def test_a_refusal_shows_no_secret(refused, flags):
    errors = refused(f"{VLLM} {flags}", defaults={"store_secret": "swordfish"})
    assert "swordfish" not in errors
    assert HUB_TOKEN not in errors


def test_nested_defaults_cannot_fill_the_memory(refused):
    defaults = {f"n{level}": f"{{n{level + 1}}}" * 50 for level in range(8)} | {"n8": "x"}
    assert "more than 128 KiB" in refused(f"{VLLM} --seed {{n0}}", defaults=defaults)


def test_a_chain_of_includes_has_an_end(refused, tmp_path):
    for number in range(1100):
        (tmp_path / f"base{number}.yaml").write_text(f"include: base{number + 1}\n")
    assert "longer than 32 files" in refused(VLLM, include="base0")
