"""Drafters are told from models, chosen for `draft`, and refused where they cannot work."""

import re

import pytest

from sparkform.lock.file import write_lock
from sparkform.lock.gguf_names import role_of
from sparkform.lock.selection import select
from sparkform.resources.content.models.desired import sets_of
from sparkform.spec import Model
from sparkform.spec.problems import Invalid
from support import gguf_models as models
from support.fleets import publish_models, stock_version

MTP = "args: --spec-type draft-mtp"
HEAD = "MTP/m-Q8_0-MTP.gguf"
WITH_HEAD = models.QWEN_3_5_27B.cut_to(5).but({"nextn_predict_layers": 1})
LISTING = [
    *("m-Q4_0.gguf", "m-Q5_K_M.gguf", "m-Q8_0.gguf", "m-Q8_0-imatrix.gguf", "m-Q2_K-imatrix.gguf"),
    *(HEAD, "MTP/mtp-m-Q4_0.gguf", "MTP/m-F16-MTP.gguf", "dflash-m-Q8_0.gguf", "imatrix.gguf"),
]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("MTP/gemma-4-31B-it-Q8_0-MTP.gguf", "draft-mtp"),
        ("Q8_0/EAGLE3-m-Q8_0.gguf", "draft-eagle3"),
        ("dspark/m-Q8_0.gguf", "draft-dspark"),
        ("Qwen3.6-35B-A3B-MTP-Q4_K_M.gguf", "gguf"),
        ("m-Q4_K_M-mtp.gguf", "gguf"),
        ("DeepSeek-V4-Flash-IQ2XXS-w2Q2K-chat-v2-imatrix.gguf", "gguf"),
        ("imatrix/m-IQ4_XS.gguf", "gguf"),
        ("imatrix_unsloth.gguf", "imatrix"),
        ("m.imatrix.gguf", "imatrix"),
        ("Qwen_Qwen3-30B-A3B-imatrix.gguf", "imatrix"),
        ("m.mmproj-Q8_0.gguf", "projector"),
    ],
)
def test_the_role_of_a_file(name, role):
    assert role_of(name) == role


@pytest.mark.parametrize(
    ("quant", "part", "name"),
    [
        ("Q8_0", "gguf", "m-Q8_0.gguf"),
        ("Q2_K", "gguf", "m-Q2_K-imatrix.gguf"),
        ("Q8_0", "draft-mtp", HEAD),
        ("Q5_K_M", "draft-mtp", "MTP/mtp-m-Q4_0.gguf"),
        ("Q8_0", "draft", HEAD),
        (None, "draft-dflash", "dflash-m-Q8_0.gguf"),
        ("Q8_0", "draft-eagle3", "m-Q8_0.gguf"),
    ],
)
def test_the_file_that_is_chosen(quant, part, name):
    assert select(Model(repo="o/m", quant=quant), part, LISTING) == [name]


@pytest.mark.parametrize(
    ("quant", "part"), [("F16", "gguf"), ("Q9", "draft-mtp"), ("Q3_K", "draft")]
)
def test_a_quant_that_only_a_drafter_has_or_none_has_is_a_miss(quant, part):
    with pytest.raises(Invalid, match=f"has no {quant}"):
        select(Model(repo="o/m", quant=quant), part, LISTING)


@pytest.fixture
def publish(own_hub, tmp_path):
    gemma = models.GEMMA_4_31B
    files = {"m-Q4_0.gguf": gemma, "m-Q8_0.gguf": gemma, HEAD: models.GEMMA_4_31B_ASSISTANT}
    publish_models(own_hub, "o/small", tmp_path, {"s-Q8_0.gguf": models.GEMMA_4_E4B})
    publish_models(own_hub, "o/headed", tmp_path, {"h-Q8_0.gguf": WITH_HEAD})
    publish_models(own_hub, "o/m", tmp_path, files)
    return lambda: publish_models(own_hub, "o/m", tmp_path, files)


def drafted(folder):
    """The draft's file, and the types of speculation that the server is given."""
    (member,) = folder.nodes()["a"].members
    kinds = re.findall(r"--spec-type (\S+)", stock_version(member).text)
    return sets_of(member)["draft"].files[0].name, *kinds


@pytest.mark.parametrize(
    ("keys", "found"),
    [
        (f"draft: 'o/m:Q8_0', {MTP}", (HEAD, "draft-mtp")),
        ("draft: 'o/m:Q8_0'", (HEAD, "draft-mtp")),
        ("draft: 'o/m:Q4_0', env: {LLAMA_ARG_SPEC_TYPE: draft-mtp}", (HEAD,)),
        (f"draft: {{repo: o/m, files: [{HEAD}]}}", (HEAD, "draft-mtp")),
        ("draft: 'o/m:Q4_0', args: --spec-type draft-simple", ("m-Q4_0.gguf", "draft-simple")),
        ("draft: o/small", ("s-Q8_0.gguf", "draft-simple")),
    ],
)
def test_a_draft_that_is_added_later_comes_from_the_models_commit(folder, publish, keys, found):
    before = folder.service(model="o/m:Q8_0").pin()
    write_lock(folder.inventory, before)
    publish()
    write_lock(folder.inventory, folder.service(keys, model="o/m:Q8_0").pin())
    assert drafted(folder) == found
    pins = folder.pin(locked=True).models
    assert pins["o/m:Q8_0"] == before.models["o/m:Q8_0"]
    assert {pins[key].commit for key in pins if key.startswith("o/m") and "(" in key} <= {
        pins["o/m:Q8_0"].commit
    }


def write_as_released(folder, draft):
    """With a draft under its plain key, and no word of drafters."""
    lock = folder.service(
        f"draft: '{draft}', args: --spec-type draft-simple", model="o/m:Q4_0"
    ).pin()
    pins = {key: pin.model_copy(update={"passed_over": ()}) for key, pin in lock.models.items()}
    write_lock(folder.inventory, lock := lock.model_copy(update={"models": pins}))
    return lock


def test_an_older_locks_draft_stays_also_through_a_merge(folder, publish, own_hub):
    lock = write_as_released(folder, "o/small")
    own_hub.reset_counts()
    assert folder.service("draft: o/small", model="o/m:Q4_0").pin(locked=True).models == lock.models
    folder.lock_file.write_text(folder.lock_file.read_text() + "models: {}\n")
    assert (folder.pin(mend=True).models, own_hub.requests) == (lock.models, [])


@pytest.mark.parametrize("keys", [f"draft: 'o/m:Q8_0', {MTP}", "draft: 'o/m:Q4_0'"])
def test_an_older_lock_that_took_the_model_for_its_drafter_is_mended(folder, publish, keys):
    write_as_released(folder, "o/m:Q8_0")
    assert drafted(folder.service(keys, model="o/m:Q4_0"))[0] == HEAD


def test_mtp_with_no_head_is_refused_with_a_drafter_that_works(folder, publish):
    problem = folder.service(MTP, model="o/m:Q4_0").problem()
    assert "nor an MTP head in m-Q4_0.gguf" in problem.cause and "args" in problem.place.key
    draft = re.search("`(draft: .*?)`", problem.fix)[1]
    assert drafted(folder.service(f"{MTP}, {draft}", model="o/m:Q4_0"))[0] == HEAD
    assert folder.service(MTP, model="o/headed").problems() == []


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ("o/small", "env: {LLAMA_ARG_SPEC_TYPE: 'ngram-mod,draft-mtp'}", "nor an MTP head"),
        ("o/headed", "args: --spec-type draft-eagle3", "needs a drafter"),
        ("o/small", "args: --spec-type draft-simple", "needs a drafter"),
        ("o/m:Q4_0", f"draft: o/small, {MTP}", "s-Q8_0.gguf is no drafter"),
        ("o/m:Q4_0", "draft: 'o/m:Q8_0', args: --spec-type draft-dflash", "is no drafter"),
        ("o/headed", "args: --spec-type mtp", "has no `--spec-type mtp`"),
        ("o/headed", "draft: o/small", "knows 262144 tokens"),
        ("o/small", "draft: 'o/m:Q8_0'", "the MTP head of another model"),
        (f"{{repo: o/m, files: {HEAD}}}", "", "cannot answer by itself"),
    ],
)
def test_what_cannot_draft_is_refused(folder, publish, model, keys, words):
    assert words in folder.service(keys, model=model).problem().cause


def test_a_drafter_for_a_deeper_model_is_refused(folder, publish, own_hub, tmp_path):
    drafter = models.drafter("eagle3", models.GEMMA_4_31B)
    publish_models(own_hub, "o/eagle", tmp_path, {"eagle3-m-Q8_0.gguf": drafter})
    assert not folder.service("draft: o/eagle", model="o/m:Q4_0").problems()
    assert "reads layer 58" in folder.service("draft: o/eagle", model="o/small").problem().cause
