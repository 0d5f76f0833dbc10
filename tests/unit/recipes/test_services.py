"""What a recipe becomes, as the spec then reads it."""

import json
import re
from textwrap import indent

import pytest
import yaml

from sparkform.fleet.prepare import load
from sparkform.recipes import import_recipe
from sparkform.spec import BadInput
from sparkform.spec.scalars import GIB
from support.pages import ROOT

BASE = {"model": "acme/owl-8b", "container": "registry.example/acme/serve:7"}
OWL = """\
model: acme/owl-8b
container: registry.example/acme/serve:7
metadata: {description: An owl}
defaults:
  port: 8100
  share: 0.55
  window: 4096
  parser: hoot
  spare: 1
env:
  OWL_LEVEL: 010
  OWL_PARSER: "{config.parser}"
command: |
  vllm serve {model} --host 0.0.0.0 --port={port} \\
    --gpu-memory-utilization {share} --max_model_len {window} \\
    --max-num-seqs 12 -tp 1 --tool-call-parser {parser} --enforce-eager
"""


@pytest.fixture
def imported(tmp_path):
    """Imports a recipe, and loads the block in a fleet. Gives the service and the comments."""

    def run(recipe, workers=(), mods=None, listen="localhost", **keys):
        text = recipe if "\n" in recipe else yaml.safe_dump(BASE | {"command": recipe} | keys)
        (tmp_path / "owl.yaml").write_text(text)
        block = import_recipe(tmp_path / "owl.yaml", workers, mods, listen)
        others = "".join(f"  {worker}:\n" for worker in workers)
        links = f"links: [{{hosts: [a, {', '.join(workers)}]}}]" if workers else ""
        (tmp_path / "fleet.yaml").write_text(
            f"hosts:\n  a:\n{indent(block, '    ')}{others}{links}"
        )
        comments = [line.strip(" #") for line in block.splitlines() if line.strip()[:1] == "#"]
        return load(tmp_path / "fleet.yaml").hosts["a"].services["owl"], " ".join(comments)

    return run


def test_flags_with_keys_become_keys_and_the_rest_stay_in_order(imported):
    service, notes = imported(OWL, listen="lan")
    assert (service.engine, str(service.model)) == ("vllm", "acme/owl-8b")
    assert (service.port, service.context, service.slots, service.memory) == (8100, 4096, 12, 0.55)
    assert (service.alias, service.image) == ("acme/owl-8b", BASE["container"])
    assert service.args == ("--tool-call-parser", "hoot", "--enforce-eager")
    assert service.env == {"OWL_LEVEL": "010", "OWL_PARSER": "hoot"}
    assert (service.listen, service.key.env) == ("lan", "SPARKFORM_API_KEY")
    assert "lets anyone in" in notes
    assert "metadata, defaults.spare." in notes


def test_the_verb_prints_the_block_alone(sparkform, tmp_path):
    (tmp_path / "my owl (2).yaml").write_text(OWL.replace("-tp 1", "-tp 3"))
    status, out, err = sparkform("import", str(tmp_path / "my owl (2).yaml"), "--workers", "b, c")
    assert (status, err) == (0, "")
    assert yaml.safe_load(out)["services"]["my-owl-2"]["workers"] == ["b", "c"]


@pytest.mark.parametrize(
    ("flags", "memory", "note"),
    [
        ("--gpu-memory-utilization-gb 60", 60 * GIB, "gigabytes"),
        ("--gpu-memory-utilization-gb 1", GIB, "gigabytes"),
        ("--gpu-memory-utilization 112", 0.64, "share of 112 GiB is lowered"),
        ("--gpu-memory-utilization 0.875", 0.64, "share of 0.875 is lowered"),
        ("", 0.64, "states no share"),
    ],
)
def test_gigabytes_are_never_a_fraction(imported, flags, memory, note):
    service, notes = imported(f"vllm serve {{model}} {flags}")
    assert (service.memory, type(service.memory)) == (memory, type(memory))
    assert note in notes


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--max-model-len 32k", "context", 32000),
        ("--max-model-len 32K", "context", 32768),
        ("--port 8001 --port 8002", "port", 8002),
        ("--served-model-name bird", "alias", "bird"),
        ("--host 127.0.0.1", "api_key", None),
        ("--runner pooling", "task", "embed"),
        ("--runner pooling --convert classify", "task", "rerank"),
        ("--tokenizer {model}", "args", ()),
        ("", "slots", 256),
        ("--max-num-seqs 512", "slots", 512),
        ("--max-model-len auto", "args", ("--max-model-len", "auto")),
        ("--max-model-len -1", "args", ("--max-model-len", "-1")),
        ("--served-model-name a b", "alias", "a"),
        ("--served-model-name a b", "args", ("--served-model-name", "a", "b")),
        ("--kv-cache-memory-bytes 9G", "args", ("--kv-cache-memory-bytes", "9G")),
        ("--port 80", "port", 8000),
        ("--host 192.0.2.7", "listen", "localhost"),
    ],
)
def test_a_flag_keeps_the_meaning_that_vllm_gives_it(imported, flags, key, value):
    assert getattr(imported(f"vllm serve {{model}} {flags}")[0], key) == value


@pytest.mark.parametrize(("flags", "kind"), [("-tp 2 -pp 1", "tensor"), ("-pp 2", "pipeline")])
def test_parallel_sizes_become_workers(imported, flags, kind):
    command = f"vllm serve {{model}} {flags} --distributed-executor-backend ray --nnodes 2"
    service, notes = imported(command, workers=["b"])
    assert (service.workers, service.parallel, service.args) == (("b",), kind, ())
    assert "`ray` backend" in notes


def test_models_keep_their_revisions_and_the_draft_is_fetched(imported):
    config = {"method": "eagle", "model": "acme/chick", "revision": "v2", "depth": 3}
    service, _ = imported(
        "vllm serve {model} --speculative-config '{guess}'",
        defaults={"guess": config},
        model_revision="0123456",
    )
    assert (str(service.model), str(service.draft)) == ("acme/owl-8b@0123456", "acme/chick@v2")
    assert json.loads(service.args[1]) == {"method": "eagle", "model": "{draft}", "depth": 3}


@pytest.mark.parametrize(
    ("flags", "args"),
    [
        ("""-sc '{"model": "a/owl-EAGLE3"}'""", '-sc {"model": "{draft}", "method": "eagle3"}'),
        ("""-sc '{"model": "a/eagle-owl"}'""", '-sc {"model": "{draft}", "method": "eagle"}'),
        ("""-sc '{"model": "a/chick"}'""", '-sc {"model": "{draft}"}'),
        ("-sc.model a/owl-DFlash", "-sc.model {draft} -sc.method dflash"),
        ("-sc.model a/owl-DFlash -sc.method mtp", "-sc.model {draft} -sc.method mtp"),
    ],
)
def test_a_method_that_vllm_reads_from_the_drafts_name_is_written_out(imported, flags, args):
    assert " ".join(imported(f"vllm serve {{model}} {flags}")[0].args) == args


def test_labels_are_left_out(imported):
    labels = {"maintainer": "Ada", "tags": ["fast"], "tested_on": {"driver": 580}}
    service, notes = imported("vllm serve {model}", recipe_version="3.1", **labels)
    assert service == imported("vllm serve {model}")[0]
    assert "never sees them: maintainer, tags, tested_on." in notes


def test_container_options_that_the_unit_decides_are_left_out(imported):
    options = {"privileged": True, "memory_limit": "110g", "devices": ["/dev/infiniband"]}
    _, notes = imported("vllm serve {model}", executor_config=options)
    assert "`executor_config.privileged` is left out" in notes


def test_exports_before_the_server_become_variables(imported):
    command = "# Faster.\nexport A=1\nexport B='x y'\nvllm serve {model}"
    service, _ = imported(yaml.safe_dump(BASE | {"command": command}))
    assert service.env == {"A": "1", "B": "x y"}


@pytest.mark.parametrize("workers", [["b"], ["b", "c"]])
def test_three_hosts_are_told_that_a_ring_will_not_do(imported, workers):
    command = f"vllm serve {{model}} -pp {len(workers) + 1} --disable-log-stats"
    service, notes = imported(command, workers=workers)
    assert ("over a ring or mesh" in notes, service.args) == (len(workers) > 1, ())


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("-c 0", "context", None),
        ("-np -1", "slots", 4),
        ("-ctk q8_0 -ctv q4_0", "kv_cache_type", "q8_0"),
        ("-ctk q8_0", "kv_cache_type", "f16"),
    ],
)
def test_what_llama_server_takes_is_imported_with_a_note(imported, flags, key, value):
    service, notes = imported(f"llama-server -hf {{model}} {flags}")
    assert getattr(service, key) == value and f"`{key}`" in notes


def test_a_drafter_beside_its_model_keeps_the_type_that_picks_its_file(imported):
    command, model = "llama-server -hf {model} --spec-type draft-mtp", "acme/owl-GGUF:Q8_0"
    service, _ = imported(f"{command} -hfd {model}", model=model)
    assert (str(service.draft), service.args) == (model, ("--spec-type", "draft-mtp"))
    assert f"add `draft: {model}`" in imported(command, model=model)[1]


def test_an_eugr_recipe(imported):
    service, notes = imported(
        """A=1 vllm serve acme/owl-8b --hf-overrides '{{"rope": {{"factor": {factor}}}}}'""",
        recipe_version="1",
        model=None,
        container="vllm-node",
        defaults={"factor": 4},
    )
    assert service.args == ("--hf-overrides", '{"rope": {"factor": 4}}')
    assert (str(service.model), service.env) == ("acme/owl-8b", {"A": "1"})
    assert "vllm-node looks locally built" in notes


@pytest.mark.parametrize(
    ("name", "folder"), [("mods/perch", "checkout/mods"), ("@birds/perch", "checkout")]
)
def test_mods_come_from_the_folder_that_the_user_supplies(imported, tmp_path, name, folder):
    (tmp_path / "checkout/mods/perch").mkdir(parents=True)
    (tmp_path / "checkout/mods/perch/run.sh").write_text("true\n")
    service, _ = imported(f"{OWL}mods: ['{name}']\n", mods=tmp_path / folder)
    assert [mod.path for mod in service.mods] == [tmp_path / "checkout/mods/perch"]


def test_a_recipe_lies_over_the_one_that_it_includes(imported, tmp_path):
    (tmp_path / "base.yaml").write_text(OWL)
    service, _ = imported("include: base\ndefaults: {window: 512}\nenv: {OWL_LEVEL: null}\n")
    assert (service.context, service.port, service.env) == (512, 8100, {"OWL_PARSER": "hoot"})


def test_defaults_make_the_command_when_there_is_none(imported):
    defaults = {"max_model_len": 2048, "gpu_memory_utilization": 0.4, "dtype": "half"}
    defaults |= {"enforce_eager": True, "enable_prefix_caching": False, "trust_remote_code": False}
    service, _ = imported("", defaults=defaults)
    assert (service.context, service.memory) == (2048, 0.4)
    assert service.args == ("--dtype", "half", "--no-enable-prefix-caching", "--enforce-eager")


def test_sglang_has_an_engine_of_its_own(imported):
    service, notes = imported(
        "python3 -m sglang.launch_server --model-path={model} --host 0.0.0.0 --port 8200 "
        "--mem-fraction-static 0.6 --speculative-draft-model-path acme/chick --cuda-graph-bs 1 2 "
        "--context-length 4096 --enable-metrics"
    )
    assert " ".join(service.args) == "--speculative-draft-model-path {draft} --cuda-graph-bs 1 2"
    assert (service.engine, service.port, service.memory) == ("sglang", 8200, 0.6)
    assert (str(service.draft), service.listen, service.context) == (
        "acme/chick",
        "localhost",
        4096,
    )
    assert service.alias == "acme/owl-8b" and "--listen lan" in notes


def test_an_unknown_server_runs_as_a_container(imported):
    service, _ = imported("roost {model} --port 9000 --wings 2", runtime="roost")
    assert " ".join(service.command) == "roost {model} --wings 2 --host {host} --port {port}"
    assert (service.engine, service.port, service.listen) == ("container", 9000, "localhost")


def test_max(imported):
    service, _ = imported(
        "max serve --model {model} --max-length 1024 --max-batch-size 2 --devices gpu:0 "
        "--device-memory-utilization 0.5 --trust-remote-code --task embeddings_generation"
    )
    assert service.task == "embed"
    assert (service.engine, service.context, service.slots, service.memory) == ("max", 1024, 2, 0.5)
    assert (service.args, service.api_key) == (("--trust-remote-code",), None)


def test_llama_server_needs_no_container(imported):
    service, notes = imported(
        "llama-server -hf {model} -c 8192 -np 2 -ngl 99 --no-mmap -fa --temp=0.6 "
        "-ctk q8_0 -ctv q8_0 -hfd acme/chick-GGUF:Q8_0",
        workers=["b"],
        model="acme/owl-GGUF:Q4_0",
    )
    assert (str(service.model), str(service.draft)) == (
        "acme/owl-GGUF:Q4_0",
        "acme/chick-GGUF:Q8_0",
    )
    assert (service.context, service.slots, service.kv_cache_type) == (8192, 2, "q8_0")
    assert (service.engine, service.image, service.workers) == ("llama.cpp", None, ("b",))
    assert service.args == ("-fa", "on", "--temp", "0.6")
    assert all(f"`{name}` is left out" in notes for name in ("container", "--no-mmap"))


def test_secrets_become_references(imported):
    service, notes = imported(
        "vllm serve {model} --host localhost --api-key swordfish --hf-token swordfish",
        defaults={"db_password": "swordfish"},
        env={
            "HF_TOKEN": "${MY_TOKEN}",
            "STORE": "db://{config.db_password}",
            "PROXY": "http://me:swordfish@proxy.example",
            "BYTES_PER_TOKEN": "4",
        },
    )
    assert "swordfish" not in repr(service) + notes
    assert service.key.env == "SPARKFORM_API_KEY"
    assert {name: str(value) for name, value in service.env.items()} == {
        "HF_TOKEN": "$MY_TOKEN",
        "STORE": "$STORE",
        "PROXY": "$PROXY",
        "BYTES_PER_TOKEN": "4",
    }


def test_a_recipes_text_cannot_escape_a_comment(imported):
    service, _ = imported("vllm serve {model}", defaults={"x\u2028enabled: false\n#": 1})
    assert service.enabled


def test_the_example_in_the_docs_is_what_the_verb_prints(tmp_path):
    page = (ROOT / "docs/recipes.md").read_text()
    recipe, block = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "gemma.yaml").write_text(recipe)
    assert import_recipe(tmp_path / "gemma.yaml") == block


@pytest.mark.parametrize("host", ["", "--host 0.0.0.0", "--host ::", "--host 192.0.2.7"])
@pytest.mark.parametrize("server", ["vllm serve {model}", "max serve --model {model}"])
def test_no_recipe_opens_a_service_to_the_lan(imported, server, host):
    service, notes = imported(f"{server} {host}")
    assert (service.listen, service.api_key) == ("localhost", None) and "--listen lan" in notes


def test_a_server_that_checks_no_key_is_not_opened_even_when_asked(imported):
    with pytest.raises(BadInput, match="cannot enforce a key"):
        imported("max serve --model {model}", listen="lan")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASS", "planted"),
        ("PGPASSWORD", "planted"),
        ("GITHUB_PAT", "planted"),
        ("MIRROR", "https://planted@mirror.example/simple"),
        ("TRACKER", "planted0123456789abcdefghijklmnopqrstuvwxyz"),
        ("HEADERS", "Authorization: Basic planted0123456789=="),
    ],
)
def test_a_secret_is_found_by_its_name_or_its_look(imported, name, value):
    service, notes = imported("vllm serve {model}", env={name: value})
    assert service.env[name].env == name and "planted" not in notes
