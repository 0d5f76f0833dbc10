"""Ask a Hugging Face Hub, wait when it says so, and tell its refusals from its faults."""

import json
import os
import sys
import time
import urllib.error
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote, urlsplit

from sparkform.agent.backoff import Backoff, GaveUp, Headers
from sparkform.agent.web import FAULTS, Source, explain, is_final, is_from_storage
from sparkform.lock.unreachable import SourceUnreachable
from sparkform.spec import Hub, Model
from sparkform.spec.problems import Invalid

T = TypeVar("T")
_ATTEMPTS = 4
_NETWORK_ADVICE = "check the controller's network and `hub.endpoint`, then rerun"


class HubUnavailable(SourceUnreachable):
    """The Hub gave no answer, or asked for patience too often."""


class NoRevision(Invalid):
    """The repository is there, and the branch, tag or commit is not."""


def endpoint_of(hub: Hub) -> str:
    return hub.endpoint or os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


def token_of(hub: Hub) -> str | None:
    if hub.token:
        return hub.token.reveal_token()
    from huggingface_hub import get_token

    return get_token()


def file_source(hub: Hub, repo: str, commit: str, name: str) -> Source:
    """A file's place on the Hub, in the form that downloads take."""
    return _source(hub, f"{repo}/resolve/{commit}/{quote(name)}")


def aloud(seconds: float, reason: str | None) -> None:
    if reason:
        print(reason, file=sys.stderr, flush=True)
    time.sleep(seconds)


def ask(model: Model, hub: Hub, question: Callable[[], T], attempts: int = _ATTEMPTS) -> T:
    from httpx2 import HTTPError
    from huggingface_hub.errors import HfHubHTTPError

    source = replace(_source(hub, ""), attempts=attempts)
    backoff = Backoff(source, aloud)
    while True:
        status, cure = 0, None
        headers: Headers = {}
        try:
            return question()
        except HfHubHTTPError as error:
            status, headers = error.response.status_code, error.response.headers
            _refuse(model, hub, status, headers)
            cause, cure = f"HTTP {status}", source.advice.get(status)
        except (HTTPError, *FAULTS) as error:
            if isinstance(error, urllib.error.HTTPError) and not is_from_storage(source, error):
                status, headers = error.code, error.headers
                _refuse(model, hub, status, headers)
            cause, cure = explain(source, error)
            if is_final(error):
                break
        except json.JSONDecodeError:
            cause = "its reply is not a Hub's"
        except GaveUp as failure:
            raise HubUnavailable(failure.cause, failure.cure or _NETWORK_ADVICE) from None
        if not backoff.wait(status, headers):
            break
    cause = f"{source.label} did not answer for {model.repo}: {cause}"
    raise HubUnavailable(cause, cure or _NETWORK_ADVICE)


def gated(model: Model, hub: Hub) -> Invalid:
    fix = f"accept its terms on the Hub, and {_token_advice(hub)}"
    return Invalid(f"{model.repo} is gated", fix)


def _source(hub: Hub, path: str) -> Source:
    url, token = f"{endpoint_of(hub)}/{path}", token_of(hub)
    closed = "if it is gated, accept its terms and set `hub.token` or HF_TOKEN"
    limited = "the limit is shared by all that use this token"
    limited = limited if token else "a token in `hub.token` or HF_TOKEN raises the limit"
    advice = {401: closed, 403: closed, 429: limited}
    return Source(url, str(urlsplit(url).hostname), token, advice=advice)


def _refuse(model: Model, hub: Hub, status: int, headers: Headers) -> None:
    """Mirrors do not type their errors, so without a code the status decides."""
    code = headers.get("X-Error-Code")
    if code == "GatedRepo":
        raise gated(model, hub)
    if code == "RevisionNotFound":
        raise NoRevision(f"{model.repo} has no revision {model.revision}", "check `revision`")
    if status in (401, 403, 404):
        cause = f"{model.repo} does not exist at {model.revision}, or is private (HTTP {status})"
        raise Invalid(cause, f"check the name, or {_token_advice(hub)}")


def _token_advice(hub: Hub) -> str:
    if hub.token is None:
        return "set `hub: {token: {env: HF_TOKEN}}` to a token that may read it"
    state = "" if token_of(hub) else ", which is unset"
    return f"put a token that may read it in {hub.token}{state}"
