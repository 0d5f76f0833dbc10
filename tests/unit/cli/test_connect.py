"""Each client's settings are read back as that client would read them."""

import json
import subprocess
import tomllib

import pytest
import yaml

from sparkform.clients.settings import CLIENTS
from support.fleets import TINY

ALIAS, URL = 'it\'s a "model" $HOME', "http://spark.test:4000"
GATEWAY = "gateway: {listen: lan, keys: {me: {env: MY_KEY}}}"


@pytest.fixture
def settings(folder, sparkform, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-hunter2")
    chat = f"chat: {{model: {TINY}, alias: {json.dumps(ALIAS)}, context: %d}}"
    lazy = f"lazy: {{model: {TINY}, start: on-demand}}"
    embed = "embed: {model: test/encoder-GGUF, task: embed}"
    folder.write(f"""
        hosts:
          a: {{address: spark.test, {GATEWAY}, services: {{{lazy}, {chat % 2048}, {embed}}}}}
          b: {{{GATEWAY}, services: {{{chat % 1024}}}}}
    """)

    def printed(*words):
        status, output, errors = sparkform("connect", *words)
        assert status == 0 and "hunter2" not in output + errors and "SPARKFORM_KEY" in errors
        return output

    return printed


def test_claude_code(settings):
    script, env = settings("Claude Code") + "env -0", {"SPARKFORM_KEY": "k"}
    lines = subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True).split("\0")
    found = dict(line.split("=", 1) for line in lines if line)
    assert (found["ANTHROPIC_BASE_URL"], found["ANTHROPIC_AUTH_TOKEN"]) == (URL, "k")
    assert found["ANTHROPIC_MODEL"] == found["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == ALIAS
    assert found["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "1024"


def test_codex(settings):
    found = tomllib.loads(settings("codex"))
    assert (found["model"], found["model_context_window"]) == (ALIAS, 1024)
    provider = found["model_providers"][found["model_provider"]]
    assert (provider["base_url"], provider["env_key"]) == (f"{URL}/v1", "SPARKFORM_KEY")


def test_opencode(settings):
    found = json.loads(settings("opencode", "--model", "lazy"))
    models = found["provider"]["sparkform"]["models"]
    assert found["model"] == "sparkform/lazy" and list(models) == ["lazy", ALIAS]
    assert models[ALIAS]["limit"]["context"] == 1024


def test_continue(settings):
    first, _, last = yaml.safe_load(settings("continue"))["models"]
    assert (first["model"], first["apiKey"]) == (ALIAS, "${{ secrets.SPARKFORM_KEY }}")
    assert (last["roles"], last["apiBase"]) == (["embed"], f"{URL}/v1")


@pytest.mark.parametrize(
    ("library", "path"), [("openai", "/v1/chat/completions"), ("anthropic", "/v1/messages")]
)
def test_the_programs_ask_with_the_real_libraries(settings, monkeypatch, library, path):
    class Sent(BaseException):
        pass

    def send(client, request, **_):
        raise Sent(str(request.url), json.loads(request.content)["model"])

    monkeypatch.setenv("SPARKFORM_KEY", "k")
    monkeypatch.setattr(f"{library}._base_client.SyncHttpxClientWrapper.send", send)
    with pytest.raises(Sent) as sent:
        exec(settings(library), {})
    assert sent.value.args == (URL + path, ALIAS)


@pytest.mark.parametrize("client", CLIENTS)
def test_with_no_gateway_it_is_the_service_through_a_tunnel(folder, sparkform, client):
    folder.service()
    _, output, errors = sparkform("connect", client)
    assert "http://127.0.0.1:30000" in output and "SPARKFORM_KEY" not in output
    assert "sparkform tunnel a/chat" in errors


@pytest.mark.parametrize(
    ("words", "said"), [(["codx"], "codex"), (["codex", "--model", "chta"], "chat")]
)
def test_a_misspelt_name_gets_the_right_one(folder, sparkform, words, said):
    folder.service()
    status, _, errors = sparkform("connect", *words)
    assert status == 2 and said in errors.partition("fix")[2]
