"""`check` refuses what vLLM or SGLang would, and says what they lack for tools."""

import pytest

from sparkform.engines import ENGINES, check_service
from sparkform.lock.pins import Lock
from sparkform.spec import Service

GEMMA, HELPER = "google/gemma-4-31B-it", "google/gemma-4-31B-it-assistant"
PIPELINE = {"workers": "b", "parallel": "pipeline"}


def service(engine, **keys):
    usual = {"engine": engine, "model": GEMMA, "image": "own", "memory": 0.5}
    return Service.model_validate(usual | keys)


@pytest.mark.parametrize(
    ("engine", "keys", "refused"),
    [
        ("sglang", {"alias": "qwen3:8b"}, "alias"),
        ("vllm", {"alias": "qwen3:8b"}, None),
        ("vllm", {"alias": "-big"}, "alias"),
        ("sglang", {"alias": "--big"}, "alias"),
        ("sglang", PIPELINE | {"draft": HELPER}, "parallel"),
        ("sglang", PIPELINE | {"args": "--speculative-algorithm NGRAM"}, "parallel"),
        ("sglang", PIPELINE, None),
        ("sglang", {"model": HELPER}, "model"),
        ("vllm", {"draft": "google/gemma-4-26B-A4B-it-assistant"}, "draft"),
        ("vllm", {"draft": HELPER, "image": "vllm/vllm-openai:gemma4-cu130"}, "draft"),
        ("vllm", {"draft": HELPER, "image": "vllm/vllm-openai:v0.20.1"}, "draft"),
        ("vllm", {"draft": HELPER, "image": "vllm/vllm-openai:v0.21.0"}, None),
        ("vllm", {"draft": HELPER, "model": "nvidia/Gemma-4-31B-IT-NVFP4"}, None),
    ],
)
def test_what_an_engine_is_sure_to_refuse(engine, keys, refused):
    found = [fault.at for fault in check_service(service(engine, **keys))]
    assert found == ([(refused,)] if refused else [])


@pytest.mark.parametrize(
    ("engine", "keys", "lacking"),
    [
        ("vllm", {}, "`--enable-auto-tool-choice --tool-call-parser NAME`"),
        ("vllm", {"args": "--tool_call_parser=gemma4"}, "`--enable-auto-tool-choice`"),
        ("vllm", {"args": "--enable-auto-tool-choice --tool-call-parser gemma4"}, None),
        ("vllm", {"model": {"path": "/models/gpt-oss-20b"}}, None),
        ("vllm", {"task": "embed"}, None),
        ("sglang", {}, "`--tool-call-parser NAME`"),
    ],
)
def test_a_chat_service_that_cannot_call_tools_is_noted(engine, keys, lacking):
    own = service(engine, **{"model": {"path": "/models/own"}} | keys)
    notes = " ".join(ENGINES[engine].notes(own, Lock()))
    assert lacking in notes if lacking else "tools" not in notes
