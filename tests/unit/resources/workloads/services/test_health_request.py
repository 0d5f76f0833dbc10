import json

import pytest

from sparkform.resources.workloads.services.host.health_request import is_answer


@pytest.mark.parametrize(
    ("task", "reply", "counts"),
    [
        ("chat", {"usage": {"completion_tokens": 1}}, True),
        ("chat", {"usage": {"completion_tokens": 0}}, False),
        ("chat", {"status": "ok"}, False),
        ("embed", {"data": [{"embedding": [0.0, 0.5]}]}, True),
        ("embed", {"data": [{"embedding": [None, None]}]}, False),
        ("rerank", {"results": [{"relevance_score": -3.5}]}, True),
        ("rerank", {"results": [{"relevance_score": None}]}, False),
    ],
)
def test_only_a_token_an_embedding_or_a_ranking_is_an_answer(task, reply, counts):
    assert is_answer(task, 200, json.dumps(reply)) == counts
