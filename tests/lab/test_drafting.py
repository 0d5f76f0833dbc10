"""Each kind of drafter proposes tokens in the real llama-server, and `tune` cleans up."""

import json
import os
import signal

import pytest

from sparkform.agent.network import request
from sparkform.engines.llama_cpp.alternatives import ways_to_draft
from sparkform.spec import Service
from sparkform.verbs.tuning.prompts import KINDS
from support import gguf_models as models
from support.clients import GATEWAY, KEY, chat
from support.local_server import serving
from support.random_weights import write_model
from support.rig import answers, argv_of, service, until
from support.smollm import smollm


def small(model, blocks, **keys):
    narrow = {"embedding_length": 256, "feed_forward_length": 256, "context_length": 4096}
    return model.cut_to(blocks).but(narrow | keys, vocabulary=512, tokenizer=True, quants={})


GEMMA = small(models.GEMMA_4_31B, 6, **{"attention.head_count": 16, "attention.sliding_window": 64})
ASSISTANT = GEMMA.but(
    {"embedding_length": 128, "embedding_length_out": 256, "nextn_predict_layers": 6},
    architecture="gemma4-assistant",
)
QWEN = small(models.QWEN_3_0_6B, 6)
REPOSITORIES = {
    "assistant": {"model": GEMMA, "mtp-model": ASSISTANT},
    "head": {"model": small(models.QWEN_3_5_27B, 5, nextn_predict_layers=1)},
    **{
        k: {"model": QWEN, f"{k}-model": models.drafter(k, QWEN)}
        for k in ("dflash", "dspark", "eagle3")
    },
}
# Half of a random model's tokens have this letter. Without it, its answers would count as noise.
NOISE = {"expect": [{"ask": "Hi", "contains": "w"}]}
_, *NGRAMS = ways_to_draft(Service(model="lab/chat"), {}, None)


def publish(rig, name):
    files = {f"{stem}-Q8_0.gguf": model for stem, model in REPOSITORIES[name].items()}
    written = {file: write_model(rig.folder / f"{name}-{file}", m) for file, m in files.items()}
    rig.hub.publish(f"lab/{name}", written)
    return f"lab/{name}:Q8_0"


@pytest.mark.long
def test_each_drafter_that_auto_can_pick_proposes_tokens(rig):
    keys = {"draft": "auto", **NOISE}
    services = {name: service(model=publish(rig, name), **keys) for name in REPOSITORIES}
    # By name and with no `--spec-type`, as llama.cpp by itself would load these and not use them.
    for name in ("assistant", "eagle3"):
        services[f"named-{name}"] = services[name] | {"draft": services[name]["model"]}
    idle = services["named-eagle3"] | {"args": ["--threads", "1", "--spec-type", "none"]}
    memory = {"total": "20 GiB", "reserve": "1 GiB"}
    rig.declare(a={"memory": memory, "services": services | {"idle": idle}})
    rig.apply()
    output = rig.sparkform("verify", "--json", status=1)
    checks = json.loads(output[output.index('{\n  "checks"') :])["checks"]
    drafting = {c["name"].split(":")[1][:-1]: c["passed"] for c in checks if "drafter" in c["name"]}
    assert drafting == dict.fromkeys(services, True) | {"idle": False}
    (found,) = rig.report("status", status=1).values()
    assert {s["name"] for s in found["services"] if s["acceptance"] is not None} == set(services)
    assert any("idle has a drafter, and drafts no" in p["problem"] for p in found["problems"])


@pytest.mark.parametrize("way", NGRAMS, ids=lambda way: way.label)
def test_what_tune_offers_goes_on_drafting_after_its_first_request(llama_cpp_build, way):
    with serving(llama_cpp_build, smollm("135M"), "--parallel", 1, *way.changes["args"]) as port:
        for text in (prompt.partition("\n\n")[2] for prompt in KINDS["edit"][:2]):
            body = {"prompt": f"{text}\n\n{text[:60].rpartition(' ')[0]}", "n_predict": 40}
            _, reply = request(port, "/completion", body | {"temperature": 0}, timeout=120)
            assert json.loads(reply)["timings"].get("draft_n_accepted"), text


def test_tune_measures_candidates_and_writes_no_file(rig):
    rig.serve(chat=service(model=publish(rig, "dflash"), context=2048, **NOISE))
    rig.apply()
    host = rig.host("a")
    before, files = argv_of(host), {p: p.read_text() for p in rig.inventory.parent.iterdir()}
    # A busy machine needs longer, and `tune` must then say so.
    for time in ("40s", "2m", "6m"):
        run = rig.start("sparkform", "tune", "chat", "-y", "--prompts", "code", "--time", time)
        status, output = run.wait(900), rig.output()
        if "draft-dflash, 6 tokens  " in output:
            break
        assert "time was up" in output and "as it is" not in output, output
    assert f"stops for up to {time}" in output and "draft-dflash, 6 tokens  " in output, output
    assert status == 0 or "Nothing was compared" in output
    assert argv_of(host) == before and files == {p: p.read_text() for p in files}
    rig.sparkform("plan")
    results = rig.report("bench", "--users", "3")["spark-a"]["results"]
    assert [result["unit"] for result in results] == ["tokens/s", "tokens/s", "ms", "ms"]


@pytest.mark.long
@pytest.mark.real_model
def test_a_killed_tune_leaves_the_declared_service_answering(rig):
    # It kills the command's process group.
    rig.forks = None
    rig.env["KEY"] = KEY
    rig.declare(a={"gateway": GATEWAY, "services": {"chat": service(context=2048)}})
    rig.apply()
    host = rig.host("a")
    declared = argv_of(host)

    def runs(pattern):
        return not host.run(f"pgrep -f '{pattern}'", check=False).returncode

    for victim in ("the controller", "the job", "the power"):
        run = rig.start("sparkform", "tune", "chat", "-y", "--prompts", "prose")
        until(lambda: runs("[l]lama-server .*ngram"), 180, 0.2)
        if victim == "the job":
            host.run("systemctl kill --signal=KILL sparkform.job.switch")
        elif victim == "the power":
            host.power_off()
        os.killpg(run.pid, signal.SIGKILL)
        host.power_on()
        until(lambda: not runs("[l]lama-server .*ngram") and chat(host)[0] == 200, 120)
        assert argv_of(host) == declared and answers(host), victim
