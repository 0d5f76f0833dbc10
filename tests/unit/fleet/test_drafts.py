"""What `draft: auto` comes to, and how it is pinned."""

import json

import pytest

from sparkform.lock.file import write_lock
from sparkform.resources.workloads.services.host.drafting import Drafted
from sparkform.resources.workloads.services.states import with_drafting
from sparkform.resources.workloads.states import State
from support import gguf_models as models
from support.fleets import GEMMA, TINY, command_of, publish_models, stock_version

MODEL = models.TINY.but(tokenizer=False)
WITH_HEAD = MODEL.but({"nextn_predict_layers": 1})
DRAFTERS = {kind: models.drafter(kind, MODEL) for kind in ("dflash", "dspark", "eagle3")}
DRAFTERS["mtp"] = WITH_HEAD.cut_to(1)


def publish(hub, folder, *kinds, model=MODEL):
    files = {f"{kind}-m-Q8_0.gguf": DRAFTERS[kind] for kind in kinds}
    publish_models(hub, "o/m", folder.path, files | {"m-Q8_0.gguf": model})


@pytest.mark.parametrize(
    ("kinds", "model", "args", "file", "words"),
    [
        (["eagle3", "mtp", "dflash"], MODEL, "", "dflash", "draft-dflash --spec-draft-n-max 6"),
        (["eagle3", "mtp", "dspark"], MODEL, "", "mtp", "draft-mtp"),
        (["eagle3", "dspark"], MODEL, "", "dspark", "draft-dspark"),
        (["eagle3"], MODEL, "", "eagle3", "draft-eagle3"),
        (["eagle3", "mtp"], WITH_HEAD, "", None, "draft-mtp"),
        (["mtp", "dflash"], MODEL, "--spec-type draft-mtp", "mtp", "draft-mtp"),
        (["dflash"], MODEL, "--spec-draft-n-max 2", "dflash", "2 --spec-type draft-dflash"),
        ([], MODEL, "", None, ""),
    ],
)
def test_the_best_on_offer_is_taken_named_and_budgeted(
    folder, own_hub, kinds, model, args, file, words
):
    publish(own_hub, folder, *kinds, model=model)
    (member,) = folder.service(f"draft: auto, args: '{args}'", model="o/m").nodes()["a"].members
    service = member.service
    assert str(service.draft) == (f"o/m:{file}-m-Q8_0.gguf" if file else "None")
    assert " ".join(service.args[1:]) == words
    assert bool(member.claim(2**37).draft) == member.engine.uses_drafter(service) == bool(words)
    assert ("--model-draft" in stock_version(member).text) == bool(file)


@pytest.mark.parametrize(
    ("model", "note"),
    [(TINY, "finds no drafter"), (f"{GEMMA}:Q4_0", "takes mtp-gemma-4-31B-it-Q8_0.gguf")],
)
def test_check_says_what_it_came_to(folder, sparkform, model, note):
    folder.service("draft: auto", model=model)
    assert f"chat: `draft: auto` {note}" in sparkform("check")[1]


def test_a_drafter_moves_only_with_its_model(folder, own_hub):
    publish(own_hub, folder, "eagle3")
    write_lock(folder.inventory, folder.service(model="o/m").pin())
    folder.service("draft: auto", model="o/m")
    assert folder.problem(locked=True).place.key.endswith("draft")
    write_lock(folder.inventory, first := folder.pin())
    publish(own_hub, folder, "eagle3", "dflash")
    asked = len(own_hub.requests)
    assert folder.pin(locked=True) == first and len(own_hub.requests) == asked
    moved = folder.pin(upgrade=["chat"])
    assert list(moved.models) == ["o/m", "o/m:dflash-m-Q8_0.gguf"]
    assert len({pin.commit for pin in moved.models.values()} - {first.models["o/m"].commit}) == 1


@pytest.mark.parametrize(
    ("engine", "draft", "words"),
    [
        ("vllm", "auto", '{"method": "mtp", "num_speculative_tokens": 3}'),
        (
            "vllm",
            "o/m-assistant",
            '"mtp", "num_speculative_tokens": 4, "model": "/sparkform/draft"',
        ),
        ("vllm", "o/m-EAGLE3", '"method": "eagle3"'),
        ("vllm", "o/small", '"method": "draft_model"'),
        ("sglang", "auto", "--speculative-algorithm NEXTN"),
        ("sglang", "o/m-DFlash", "DFLASH --speculative-draft-model-path /sparkform/draft"),
        ("sglang", "o/small", "--speculative-algorithm STANDALONE"),
    ],
)
def test_a_container_is_told_the_method(folder, own_hub, engine, draft, words):
    config = json.dumps({"text_config": {"mtp_num_hidden_layers": 1}}).encode()
    for repo in {"o/m", draft} - {"auto"}:
        own_hub.publish(repo, {"config.json": config, "model.safetensors": b"weights"})
    folder.service(f"engine: {engine}, image: own, memory: 0.3, draft: {draft}", model="o/m")
    (member,) = folder.nodes()["a"].members
    assert words in " ".join(command_of(member).argv) and member.engine.uses_drafter(member.service)


@pytest.mark.parametrize(
    ("found", "fault"),
    [
        (Drafted(5000, 0.6), None),
        (Drafted(5000, 0.1), "keeps only 10%"),
        (Drafted(50, 0.1), None),
        (Drafted(0), "drafts no token"),
        (Drafted(), None),
    ],
)
def test_status_judges_a_drafter_only_on_evidence(folder, found, fault):
    (member,) = folder.service("draft: auto", model=f"{GEMMA}:Q4_0").nodes()["a"].members
    state = with_drafting(State("answering"), member, found)
    assert fault in state.fault.cause if fault else not state.fault
