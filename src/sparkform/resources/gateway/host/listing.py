"""Word the answers to /v1/models, which HAProxy gives by itself."""

import json
from collections.abc import Iterator

from sparkform.resources.gateway.host.haproxy import OWN_STATES, route_of
from sparkform.resources.gateway.host.peers import peer_backend, ready_backends
from sparkform.resources.gateway.host.syntax import ASKED, answer, refuse, word
from sparkform.resources.gateway.records import Routing

_ONE = "/v1/models/"
PATHS = f"acl listing path /v1/models /models {_ONE}", f"acl listing path_beg {_ONE}"
# Of the states of a model's replicas, the last counts. Only HAProxy knows whether one answers.
_SHOWN = {"failed": "failed", "paused": "paused", "asleep": "asleep"}
_SHOWN |= {"loading": "loading", "answering": "loading"}


def own_states() -> str:
    return f"str(states),map_str({word(OWN_STATES)})"


def section(routing: Routing) -> Iterator[str]:
    yield from ("backend listing", f"http-request set-var(req.states) {own_states()}")
    for peer in map(peer_backend, routing.peers):
        joined = f"var(req.states),concat(/,proc.{peer})"
        yield f"http-request set-var(req.states) {joined} if {{ nbsrv({peer}) gt 0 }}"
    for alias in routing.aliases:
        setting = f"http-request set-var(req.of_{(route := route_of(alias))})"
        yield f"{setting} str(unreachable)"
        for state, shown in _SHOWN.items():
            yield f"{setting} str({shown}) if {{ var(req.states) -m sub {route}={state} }}"
        for backend in ready_backends(routing, alias):
            yield f"{setting} str(answering) if {{ nbsrv({backend}) gt 0 }}"
    yield f"http-request return {answer(200, text_of(routing))} if {{ path_len le {len(_ONE)} }}"
    yield f"http-request set-var(txn.alias) path,url_dec,regsub(^{_ONE},),bytes(0,256)"
    yield "http-request set-var(req.route) var(txn.alias),sha2(256),bytes(0,8),hex"
    for name, entry in _entries(routing).items():
        is_asked = f"{{ var(req.route) -m str {route_of(name)} }}"
        yield f"http-request return {answer(200, entry)} if {is_asked}"
    known = ", ".join(routing.names).replace("%", "%%") or "none yet"
    yield refuse(404, f"no model is named {ASKED}; the models are: {known}", "TRUE")


def text_of(routing: Routing) -> str:
    listed = ", ".join(_entries(routing).values())
    return f'{{"object": "list", "data": [{listed}], "has_more": false}}'


def _entries(routing: Routing) -> dict[str, str]:
    """Each has the fields of OpenAI's API and of Anthropic's, and those that agents look for."""
    entries = {}
    for name, alias in routing.names.items():
        replicas = routing.all_served(alias)
        entry: dict[str, object] = {"id": name, "display_name": name, "root": alias}
        entry |= {"object": "model", "type": "model", "owned_by": "sparkform", "created": 0}
        entry |= {"created_at": "1970-01-01T00:00:00Z", "task": replicas[0].task}
        # Any replica may get a request.
        if context := min((one.context for one in replicas if one.context), default=0):
            entry |= dict.fromkeys(("context_length", "max_model_len", "max_input_tokens"), context)
            entry["meta"] = {"n_ctx": context}
        fixed = json.dumps(entry).replace("%", "%%").removesuffix("}")
        entries[name] = f'{fixed}, "state": "%[var(req.of_{route_of(alias)})]"}}'
    return entries
