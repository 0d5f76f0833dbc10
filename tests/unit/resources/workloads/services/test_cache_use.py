"""The share of its prompts that a service had cached, and when `status` names a cure."""

import pytest

from sparkform.resources.units.host import load
from sparkform.resources.units.records import Record
from sparkform.resources.workloads.services.kind import KIND
from sparkform.resources.workloads.services.states import with_cache_use
from sparkform.resources.workloads.states import State
from support.facts import version

VLLM = "engine: vllm, image: local, memory: 0.5"
LLAMA = "llamacpp:prompt_tokens_total {}\nllamacpp:prompt_tokens_cached_total {}\n"
BLOCKS = 'vllm:prefix_cache_queries_total{{e="0"}} {}\nvllm:prefix_cache_hits_total{{e="0"}} {}\n'


@pytest.mark.parametrize(
    ("keys", "metrics", "share", "cure"),
    [
        ("", LLAMA.format(10_000, 90_000), 0.9, None),
        ("", LLAMA.format(90_000, 10_000), 0.1, "raise its `slots` or `cache`"),
        ("", LLAMA.format(900, 100), 0.1, None),
        ("", LLAMA.format(0, 0), None, None),
        ("", "llamacpp:prompt_tokens_total 90000\n", None, None),
        (VLLM, BLOCKS.format(1e5, 1e4), 0.1, "raise `memory`"),
    ],
)
def test_a_cure_needs_evidence(folder, monkeypatch, keys, metrics, share, cure):
    model = {"model": "{path: /m}"} if keys else {}
    (member,) = folder.service(keys, **model).nodes()["a"].members
    monkeypatch.setattr(load, "request", lambda *_, **__: (200, metrics))
    monkeypatch.setattr(load, "record_of", lambda unit: Record(version()))
    state = with_cache_use(State("answering"), member, KIND.load(member).run())
    assert (state.cached, state.fault) == (share, None)
    assert cure in state.advice if cure else not state.advice
