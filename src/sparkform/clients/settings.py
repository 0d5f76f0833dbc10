"""Word each client's settings, as its own manual gives them. None holds a key."""

import json
from collections.abc import Callable
from shlex import quote
from typing import NamedTuple

import yaml

KEY = "SPARKFORM_KEY"


class Served(NamedTuple):
    name: str
    task: str
    # The longest request, where that is known.
    context: int | None


class Endpoint(NamedTuple):
    # With its /v1.
    url: str
    needs_key: bool
    # The one to use first, and then the others.
    models: list[Served]

    @property
    def origin(self) -> str:
        return self.url.removesuffix("/v1")

    @property
    def chat_models(self) -> list[Served]:
        return [model for model in self.models if model.task == "chat"]


class Client(NamedTuple):
    # What to do with its settings.
    place: str
    settings: Callable[[Endpoint], str]


def _claude_code(endpoint: Endpoint) -> str:
    model, roles = endpoint.models[0], ("OPUS", "SONNET", "HAIKU")
    names = "ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{role}_MODEL" for role in roles)
    lines = [
        f"export ANTHROPIC_BASE_URL={quote(endpoint.origin)}",
        "export ANTHROPIC_AUTH_TOKEN=" + (f'"${KEY}"' if endpoint.needs_key else "none"),
        *(f"export {name}={quote(model.name)}" for name in (*names, "CLAUDE_CODE_SUBAGENT_MODEL")),
    ]
    if model.context:
        lines += ["# So that it compacts a conversation before that is too long."]
        lines += [f"export CLAUDE_CODE_MAX_CONTEXT_TOKENS={model.context}"]
    lines += ["# These would change the prompt at each turn, so that no cache could help."]
    lines += ["export CLAUDE_CODE_ATTRIBUTION_HEADER=0"]
    return "\n".join([*lines, "export CLAUDE_CODE_TOTAL_TOKENS_REMINDER=off"])


def _codex(endpoint: Endpoint) -> str:
    model = endpoint.models[0]
    top = {"model": model.name, "model_provider": "sparkform"}
    provider = {"name": "sparkform", "base_url": endpoint.url, "wire_api": "responses"}
    provider["env_key"] = KEY if endpoint.needs_key else ""

    def lines(values: dict[str, object]) -> list[str]:
        return [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in values.items() if v]

    first = lines({**top, "model_context_window": model.context})
    return "\n".join([*first, "", "[model_providers.sparkform]", *lines({**provider})])


def _opencode(endpoint: Endpoint) -> str:
    def described(model: Served) -> dict[str, object]:
        limit = model.context and {"context": model.context, "output": model.context // 4}
        return {"name": model.name, "limit": limit} if limit else {"name": model.name}

    key = {"apiKey": f"{{env:{KEY}}}"} if endpoint.needs_key else {}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "sparkform",
        "options": {"baseURL": endpoint.url} | key,
        "models": {model.name: described(model) for model in endpoint.chat_models},
    }
    settings = {
        "$schema": "https://opencode.ai/config.json",
        "model": f"sparkform/{endpoint.models[0].name}",
        "provider": {"sparkform": provider},
    }
    return json.dumps(settings, indent=2)


def _continue(endpoint: Endpoint) -> str:
    def described(model: Served) -> dict[str, object]:
        keys: dict[str, object] = {"name": model.name, "provider": "openai", "model": model.name}
        keys["apiBase"] = endpoint.url
        if endpoint.needs_key:
            keys["apiKey"] = f"${{{{ secrets.{KEY} }}}}"
        if model.task != "chat":
            return keys | {"roles": [model.task]}
        if model.context:
            keys["defaultCompletionOptions"] = {"contextLength": model.context}
        return keys | {"roles": ["chat", "edit", "apply"], "capabilities": ["tool_use"]}

    models = [described(m) for m in endpoint.models if m.task in ("chat", "embed", "rerank")]
    settings = {"name": "sparkform", "version": "1.0.0", "schema": "v1", "models": models}
    return yaml.safe_dump(settings, sort_keys=False).rstrip()


def _program(endpoint: Endpoint, library: str, kind: str, url: str, *asking: str) -> str:
    key = f'os.environ["{KEY}"]' if endpoint.needs_key else '"none"'
    lines = ["import os", ""] if endpoint.needs_key else []
    lines += [f"from {library} import {kind}", ""]
    lines += [f"client = {kind}(base_url={json.dumps(url)}, api_key={key})"]
    lines += ["# A conversation stays cached while you only add to the end of its messages."]
    lines += ['messages = [{"role": "user", "content": "Hi"}]']
    return "\n".join([*lines, *asking])


def _openai(endpoint: Endpoint) -> str:
    call = f"client.chat.completions.create(model={endpoint.models[0].name!r}, messages=messages)"
    asking = f"reply = {call}", "print(reply.choices[0].message.content)"
    return _program(endpoint, "openai", "OpenAI", endpoint.url, *asking)


def _anthropic(endpoint: Endpoint) -> str:
    arguments = f"model={endpoint.models[0].name!r}, max_tokens=1024, messages=messages"
    showing = 'print(*(part.text for part in reply.content if part.type == "text"))'
    asking = f"reply = client.messages.create({arguments})", showing
    return _program(endpoint, "anthropic", "Anthropic", endpoint.origin, *asking)


CLIENTS = {
    "claude-code": Client("Run this in the shell that starts `claude`.", _claude_code),
    "codex": Client("Put this at the top of ~/.codex/config.toml.", _codex),
    "opencode": Client("Put this in ~/.config/opencode/opencode.json.", _opencode),
    "continue": Client(
        f"Put this in ~/.continue/config.yaml. It reads {KEY} from ~/.continue/.env.", _continue
    ),
    "openai": Client("This is a Python program. It needs `pip install openai`.", _openai),
    "anthropic": Client("This is a Python program. It needs `pip install anthropic`.", _anthropic),
}
