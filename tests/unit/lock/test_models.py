"""Models are pinned from a Hub or from the controller."""

import hashlib
import os

import pytest

from sparkform.lock.file import write_lock
from sparkform.lock.pins import check_file_name
from sparkform.lock.selection import select
from sparkform.spec import Model
from sparkform.spec.problems import Invalid
from support import gguf_models as models
from support.fleets import GEMMA, GPT_OSS

SHARDS = [f"Q8_0/m-Q8_0-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
LISTING = [
    *("m-Q4_K.gguf", "m-Q4_K_M.gguf", "m.f16.gguf", "m-BF16.gguf", "m-UD-Q5_K_XL.gguf", *SHARDS),
    *("m-IQ4_XS.gguf", "m-Q6_K.gguf", "other-Q6_K.gguf", "m-Q2_K-00001-of-00002.gguf"),
    *("mmproj-m-F16.gguf", "mmproj-m-Q8_0.gguf", "mtp-m-Q4_K.gguf", "README.md"),
]


@pytest.fixture
def tiny(tmp_path):
    return models.write_sparse(tmp_path / "tiny.gguf", models.TINY).read_bytes()


@pytest.mark.parametrize(
    ("choice", "part", "files"),
    [
        ({"quant": "Q4_K"}, "gguf", ["m-Q4_K.gguf"]),
        ({"quant": "q4_k_m"}, "gguf", ["m-Q4_K_M.gguf"]),
        ({"quant": "F16"}, "gguf", ["m.f16.gguf"]),
        ({"quant": "BF16"}, "gguf", ["m-BF16.gguf"]),
        ({"quant": "Q5_K_XL"}, "gguf", ["m-UD-Q5_K_XL.gguf"]),
        ({"quant": "Q8_0"}, "gguf", SHARDS),
        ({"files": [SHARDS[1]]}, "gguf", SHARDS),
        ({"files": ["Q8_0/*"]}, "gguf", SHARDS),
        ({"files": ["mtp-m-Q4_K.gguf"]}, "gguf", ["mtp-m-Q4_K.gguf"]),
        ({}, "projector", ["mmproj-m-F16.gguf"]),
        ({"quant": "Q8_0"}, "projector", ["mmproj-m-Q8_0.gguf"]),
        ({}, "snapshot", ["README.md"]),
    ],
)
def test_the_exact_quant_is_chosen_with_all_its_shards(choice, part, files):
    assert select(Model(repo="o/m", **choice), part, LISTING) == files


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({}, "several quants.*Q4_K, Q4_K_M"),
        ({"quant": "Q4"}, r"no Q4 .*Q4_K_M \(m-Q4_K_M.gguf\)"),
        ({"quant": "Q6_K"}, "m-Q6_K.gguf, other-Q6_K.gguf"),
        ({"quant": "Q2_K"}, "lacks m-Q2_K-00002-of-00002.gguf"),
        ({"files": ["m-q4_k.gguf"]}, "one of its files: .*m-Q4_K.gguf"),
        ({"files": ["m-Q4*"]}, "more than one model"),
    ],
)
def test_a_miss_says_what_exists(choice, words):
    with pytest.raises(Invalid, match=words):
        select(Model(repo="o/m", **choice), "gguf", LISTING)


def test_a_pin_holds_the_commit_the_hash_and_the_shape(folder, own_hub, tiny):
    commit = own_hub.publish("o/m", {"m-Q8_0.gguf": tiny, "m-F16.gguf": b"123"})
    pin = folder.service(model="o/m:Q8_0").pin().models["o/m:Q8_0"]
    assert (pin.commit, pin.size, pin.shape.blocks) == (commit, len(tiny), 4)
    assert pin.files[0].digest == hashlib.sha256(tiny).hexdigest()
    assert pin.quants == {"F16": 3, "Q8_0": len(tiny)}


def test_only_headers_are_fetched(folder, catalogue):
    catalogue.reset_counts()
    pin = folder.service(model=GPT_OSS).pin().models[GPT_OSS]
    assert (len(pin.files), round(pin.shape.weights / 10**9)) == (3, 63)
    assert catalogue.bytes_served <= 3 * 2**20


def test_a_long_header_is_read_from_a_server_that_ignores_ranges(folder, own_hub, tmp_path):
    model = models.TINY.but(vocabulary=70_000)
    own_hub.publish("o/m", {"m.gguf": models.write_sparse(tmp_path / "m.gguf", model)})
    own_hub.ignore_range = True
    assert folder.service(model="o/m").pin().models["o/m"].shape.vocabulary == 70_000


def test_a_file_gone_from_main_stays_pinned(folder, own_hub, tiny):
    first = own_hub.publish("o/m", {"m-Q4_K_M.gguf": tiny})
    write_lock(folder.inventory, folder.service(model="o/m:Q4_K_M").pin())
    own_hub.publish("o/m", {"m-Q4_0.gguf": tiny})
    own_hub.reset_counts()
    assert folder.pin().models["o/m:Q4_K_M"].commit == first
    assert own_hub.requests == []
    assert "Q4_0 (m-Q4_0.gguf)" in folder.problem(upgrade=[]).fix
    older = folder.service(model=f"{{repo: o/m, revision: {first}}}").pin()
    assert older.models[f"o/m@{first}"].files[0].name == "m-Q4_K_M.gguf"


def test_a_projector_moves_with_its_weights(folder, own_hub, tiny, tmp_path):
    projector = models.write_sparse(tmp_path / "p.gguf", models.TINY_PROJECTOR)
    files = {"m-Q8_0.gguf": tiny, "mmproj-F16.gguf": projector}
    first = own_hub.publish("o/m", files)
    folder.service(model="m", host="models: {m: o/m:Q8_0}")
    write_lock(folder.inventory, folder.pin())
    second = own_hub.publish("o/m", files)
    lock = folder.service("mmproj: true", model="m", host="models: {m: o/m:Q8_0}").pin()
    assert [pin.commit for pin in lock.models.values()] == [first, first]
    write_lock(folder.inventory, lock)
    assert [pin.commit for pin in folder.pin(upgrade=["m"]).models.values()] == [second, second]


def test_a_gated_model_needs_a_token_that_only_the_hub_sees(folder, own_hub, tiny, monkeypatch):
    own_hub.publish("o/m", {"m.gguf": tiny}, token="hunter2")
    assert folder.service(model="o/m").problem().cause == "o/m is gated"
    folder.service(model="o/m", host="hub: {token: {env: MY_TOKEN}}")
    assert folder.problem().fix.endswith("$MY_TOKEN, which is unset")
    monkeypatch.setenv("MY_TOKEN", "hunter3")
    assert "hunter" not in str(folder.problem())
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    assert "hunter" not in folder.pin().model_dump_json()
    assert {r.headers["Authorization"] for r in own_hub.requests if r.listener == "cdn"} == {None}
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    assert folder.service(model="o/m").problems() == []


@pytest.mark.parametrize("secret", ["{env: UNSET_TOKEN}", "{file: absent}"])
def test_an_unset_token_does_not_keep_a_public_model_away(folder, secret):
    assert folder.service(host=f"hub: {{token: {secret}}}").problems() == []


def test_a_busy_hub_is_waited_for(folder, own_hub, tiny, pauses):
    own_hub.publish("o/m", {"m.gguf": tiny})
    own_hub.fail_next(503, times=3)
    assert folder.service(model="o/m").problems() == []
    assert pauses == [0.5, 1, 2]


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ("o/absent", "", "does not exist"),
        (f"{{repo: {GEMMA}, revision: v9}}", "", "has no revision v9"),
        (GEMMA, "", "BF16, Q4_0, Q8_0"),
        ("google/gemma-4-E4B-it", "", "look for google/gemma-4-E4B-it-GGUF"),
        (f"{GEMMA}:Q4_0", "mmproj: true", "holds no projector"),
        ("{repo: ggml-org/gemma-4-E4B-it-GGUF, files: mmproj*}", "", "a projector, not a model"),
        ("{file: absent.gguf}", "", "absent.gguf cannot be read"),
        (f"{GEMMA}:Q4_0", "files: {t.jinja: absent.jinja}", "absent.jinja cannot be read"),
    ],
)
def test_what_cannot_be_pinned_is_placed(folder, model, keys, words):
    problem = folder.service(keys, model=model).problem()
    assert problem.place.line == 2
    assert words in str(problem)


@pytest.mark.parametrize(
    "name", ["../m.gguf", "/m.gguf", "a//m.gguf", "a\\m.gguf", "a\nm.gguf", ".sparkform.gguf"]
)
def test_a_hub_cannot_name_a_file_outside_its_folder(folder, own_hub, tiny, name):
    own_hub.publish("o/m", {name: tiny})
    assert "not a safe file name" in folder.service(model="o/m").problem().cause
    assert check_file_name("Q4_0/m (1).gguf") == "Q4_0/m (1).gguf"


def test_a_file_on_the_controller_may_not_change_under_its_pin(folder):
    first, second = models.write_shards(folder.path / "m.gguf", models.TINY, 2)
    lock = folder.service(model=f"{{file: {first.name}}}").pin()
    pin = lock.models[f"file:{first.name}"]
    assert [file.name for file in pin.files] == [first.name, second.name]
    write_lock(folder.inventory, lock)
    os.truncate(second, second.stat().st_size + 1)
    assert folder.problem().fix.startswith("run `sparkform lock --upgrade chat`")
    assert folder.pin(upgrade=["chat"]).models[f"file:{first.name}"].size == pin.size + 1
    first.unlink()
    assert folder.pin(locked=True) == lock


def test_a_parked_service_keeps_its_pins_and_asks_for_none(folder):
    lock = folder.service().pin()
    assert folder.service("enabled: false").pin().models == {}
    write_lock(folder.inventory, lock)
    assert folder.pin() == lock and folder.pin(upgrade=[]).models == lock.models
    assert folder.host("").pin().models == {}
