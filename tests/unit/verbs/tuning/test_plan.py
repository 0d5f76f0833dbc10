"""The candidates, the prompts, and the YAML that is printed."""

import pytest

from sparkform.fleet.budget import budget_of
from sparkform.spec import BadInput
from sparkform.verbs.tuning.desired import candidates_of, objections, with_drafters, within
from sparkform.verbs.tuning.plan import as_yaml
from sparkform.verbs.tuning.prompts import KINDS, prompts_named
from support.fleets import GEMMA, stock_version

MODEL = f"{GEMMA}:Q4_0"


def head_with(folder, keys):
    return with_drafters(folder.service(keys, model=MODEL).nodes()["a"].members[0])


@pytest.mark.parametrize(
    "keys",
    [
        "",
        "draft: auto",
        "args: --threads 4 --spec-type ngram-mod --spec-ngram-mod-n-max 8 --top-k 5",
    ],
)
def test_the_yaml_of_each_candidate_gives_that_candidate(folder, keys):
    head, offered = head_with(folder, keys)
    candidates = candidates_of(head, offered, 100)
    labels = [one.label for one in candidates]
    assert labels[0] == "as declared" and ("no drafter" in labels) == bool(keys)
    assert len({stock_version(one.in_place_of(head)).text for one in candidates}) == len(labels)
    for one in candidates[1::4]:
        pasted = "".join(
            f"        {line}\n" for line in as_yaml(head.service, one.changes).splitlines()
        )
        folder.write(
            f"hosts:\n  a:\n    services:\n      chat:\n{pasted}",
            all=f"services: {{chat: {{model: '{MODEL}', {keys}}}}}",
        )
        found, wanted = folder.nodes()["a"].members[0].service, one.in_place_of(head).service
        assert (found.draft, found.args, found.kv_cache_type) == (
            wanted.draft,
            wanted.args,
            wanted.kv_cache_type,
        )


def test_batches_are_tried_only_for_long_prompts_and_each_candidate_must_fit(folder):
    head, offered = head_with(folder, "")
    assert not any("ubatch" in one.label for one in candidates_of(head, offered, 100))
    candidates = {one.label: one.in_place_of(head) for one in candidates_of(head, offered, 3000)}
    rooms = {"a": head.claim(2**37).total}
    assert not list(objections(head, candidates["as declared + ubatch 512"], rooms, 2**37))
    (cause,) = objections(head, candidates["draft-mtp, 3 tokens"], rooms, 2**37)
    assert "more than the budget of a has" in cause


@pytest.mark.parametrize(
    ("content", "prompts"),
    [
        (b"one\n\nstill\n---\ntwo\n", ["one\n\nstill", "two"]),
        (b"\xef\xbb\xbf---\r\none\r\n\r\nstill\r\n---- \r\ntwo", ["one\n\nstill", "two"]),
        ("one".encode("utf-16"), "not UTF-8"),
        (b"---\n \n", "holds no prompt"),
        (b"x" * (2**20 + 1), "passes the limit"),
    ],
    ids=range(5),
)
def test_a_file_of_prompts(tmp_path, content, prompts):
    (path := tmp_path / "prompts.txt").write_bytes(content)
    if isinstance(prompts, list):
        assert prompts_named(str(path)) == [prompts]
    else:
        with pytest.raises(BadInput, match=prompts):
            prompts_named(str(path))


def test_kinds_of_prompts():
    assert prompts_named(None) == list(KINDS.values())
    assert prompts_named("Editing, prose") == [KINDS["edit"], KINDS["prose"]]


def test_a_candidate_keeps_the_sizes_unless_it_needs_their_memory(folder):
    head, offered = head_with(folder, "")
    candidates = {one.label: one.in_place_of(head) for one in candidates_of(head, offered, 100)}
    drafting, roomy = candidates["draft-mtp, 3 tokens"], budget_of(head.node)
    assert within(drafting, roomy).service.sizes == head.service.sizes
    strangers = {"a program": roomy.spare}
    smaller = within(drafting, budget_of(head.node, strangers=strangers))
    assert smaller.service.sizes != head.service.sizes
    assert budget_of(smaller.node, strangers=strangers).fits
