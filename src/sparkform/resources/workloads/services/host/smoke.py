"""Put sparkform's questions, and the owner's, to a service on this host."""

import json
import time
from dataclasses import field
from typing import Any

from sparkform.agent.network import read_key, request
from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import Query
from sparkform.agent.system import Json
from sparkform.resources.units.host.smoke import SmokeResult, SmokeTest
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.services.host.health_request import is_answer, is_full, is_path
from sparkform.resources.workloads.services.host.questions import (
    DOUBT_ABOUT,
    IGNORES_THE_QUESTION,
    Post,
    chat,
)

# For each request.
_SECONDS = 600
_ATTEMPTS = 3


class _Unheard(Exception):
    """The server is too busy, or too small, for a question."""


class _ErrorReply(LookupError):
    """It gave an error in the place of an answer."""


class ServiceSmokeTest(SmokeTest):
    task: str
    model: str
    # Each of the owner's questions, the text that its answer must contain, and its length.
    expect: list[tuple[str, str]]
    answer_tokens: int

    def take(self, version: Version) -> SmokeResult:
        return self.ask(version.port, read_key(version.secrets.get(API_KEY)), _SECONDS)

    def ask(
        self, port: int, key: str | None, seconds: float, is_brief: bool = False
    ) -> SmokeResult:
        """A brief test puts the owner's questions only to a model whose answers are in doubt."""

        def post(path: str, body: Json) -> Any:
            for pause in range(_ATTEMPTS):
                # Other requests may have filled the context for a moment.
                time.sleep(pause)
                status, text = request(port, path, {"model": self.model, **body}, key, seconds)
                if status < 500 and status != 429:
                    break
            if status == 200:
                return json.loads(text)
            if "timed out" in text and not status:
                raise _Unheard(f"it was too busy to answer within {seconds:.0f} s")
            if is_full(status, text) or (status == 400 and "context" in text):
                raise _Unheard(f"it could not take a question: {text[:160]}")
            raise _ErrorReply(f"HTTP {status} {text[:160]}" if status else text)

        result = SmokeResult()
        if is_path(self.task):
            status, text = request(port, self.task, key=key, timeout=seconds)
            if not is_answer(self.task, status, text):
                result.failure = f"{self.task} gave HTTP {status} {text[:160]}"
            return result
        try:
            result.doubt = DOUBT_ABOUT[self.task](post)
        except _Unheard as error:
            result.unheard = str(error)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            result.doubt = _unusable(error)
        if self.expect and (result.doubt or not is_brief):
            result.failure = self._unmet(post)
            # The owner knows best what an unusual model should say.
            if not result.failure and result.doubt != IGNORES_THE_QUESTION:
                return SmokeResult()
        return result

    def _unmet(self, post: Post) -> str | None:
        for question, wanted in self.expect:
            try:
                answer = chat(post, question, self.answer_tokens)
            except (_Unheard, LookupError, ValueError, TypeError, AttributeError) as error:
                return f"`expect` failed: asked {question!r}, {_unusable(error)}"
            if wanted.casefold() not in answer.text.casefold():
                cut = f", in the {self.answer_tokens} tokens allowed" if answer.is_cut_short else ""
                said = f"it said {answer.text[:200]!r}, without {wanted!r}{cut}"
                return f"`expect` failed: asked {question!r}, {said}"
        return None


class RunSmokeTest(Query[SmokeResult]):
    smoke_test: ServiceSmokeTest
    port: int
    # The key, or the host's file that holds it.
    key: str | None = field(default=None, repr=False)
    key_file: str | None = None

    limit_seconds = 3600

    def run(self) -> SmokeResult:
        return self.smoke_test.ask(self.port, self.key or read_key(self.key_file), _SECONDS)


def _unusable(error: Exception) -> str:
    if isinstance(error, _Unheard):
        return str(error)
    if isinstance(error, _ErrorReply):
        return f"it gave no usable answer: {error}"
    # llama.cpp writes NaN as null.
    return "it gave no usable answer: a reply with a part missing, or not a number"
