import json

import pytest
import yaml
from jsonschema import Draft7Validator

from sparkform.spec.schema import SCHEMA_FILE, schema_text
from support.pages import ROOT, examples

SCHEMA = Draft7Validator(json.loads(schema_text()))
FILES = sorted([*ROOT.glob("inventories/*.yaml"), *ROOT.glob("group_data/*.yaml")])


def accepts(text):
    return SCHEMA.is_valid(yaml.safe_load(text))


def test_the_verb_prints_a_valid_schema(sparkform):
    status, output, _ = sparkform("schema")
    Draft7Validator.check_schema(json.loads(output))
    assert (status, output) == (0, (ROOT / SCHEMA_FILE).read_text())


def test_the_examples_point_at_the_schema_and_pass_it():
    for path in FILES:
        named = path.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
        assert (path.parent / named).resolve() == ROOT.resolve() / SCHEMA_FILE
        assert accepts(path.read_text()), path
    fleets = [e for e in examples("yaml") if e.text.startswith(("hosts:", "services:"))]
    assert fleets and [str(e) for e in fleets if not accepts(e.text)] == []


@pytest.mark.parametrize(
    ("service", "host"),
    [
        ("context: 32k, slots: '2', ubatch: 512, port: '8000', alias: 7", "groups: []"),
        ("context: '32,768', memory: 40%, enabled: 'Off'", "memory: {total: 128 GB, reserve: 0}"),
        ("engine: Llama-CPP, task: Embeddings, kv_cache_type: FP16", "accelerator: GPU"),
        ("listen: 0.0.0.0, api_key: None, mmproj: false", "packages: 'tree, nvtop'"),
        ("listen: LAN, api_key: {file: key}", "hub: {token: {env: T}}, proxy: {env: P}"),
        ("args: --temp 0.7, env: {A: 1, B: on, C: {env: C}, D: null}", "proxy: 'http://p:1'"),
        ("args: [--temp, 0.7, --top-k, 4], draft: {repo: a/b, files: x.gguf}", "ssh: null"),
        ("llama_cpp: {ref: 0123456, cmake: {GGML_NATIVE: OFF}}", "prefetch: a/b, models: {m: }"),
        ("context: , memory: 70G, mmproj: true", "ssh: {port: 22, user: 1000, key: ~/k}"),
    ],
)
def test_what_the_loader_accepts_the_schema_does(folder, service, host):
    assert folder.service(service, host=host).load().hosts["a"].services["chat"]
    assert accepts(folder.inventory.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "services: {chat: {contxt: 8k}}",
        "services: {chat: {engine: ollama}}",
        "services: {chat: {port: 80}}",
        "services: {chat: {context: lots}}",
        "services: {chat: {api_key: hunter2}}",
        "hosts: {a: {port: 8000}}",
        "hosts: {a: }\nservices: {}",
        "hosts: {a: }\nlinks: [{hosts: [a, b], mtu: 100}]",
        "- a",
    ],
)
def test_mistakes_are_marked(text):
    assert not accepts(text)
