"""The gate reads real models' answers. SPARKFORM_GATE=all asks three models 50 times each."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkform.agent.network import request
from sparkform.resources.units.host.smoke import SmokeResult
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest
from support import broken_models
from support.clients import GATEWAY, KEY, chat
from support.crowd import tiny_model
from support.local_server import serving
from support.rig import answers, argv_of, pid, service
from support.smollm import smollm

IS_WHOLE = os.environ.get("SPARKFORM_GATE") == "all"
SIZES, ROUNDS = (("135M", "360M", "1.7B"), 50) if IS_WHOLE else (("135M",), 2)
BROKEN = broken_models.zeros_past_4_mib, broken_models.shuffled_weights
EXAM = ServiceSmokeTest("chat", "chat", [], 64)


@pytest.mark.parametrize("is_loaded", [False, True], ids=["idle", "under load"])
@pytest.mark.parametrize("size", SIZES)
def test_a_sound_model_always_passes(llama_cpp_build, size, is_loaded):
    def keep_asking(port):
        body = {"prompt": "Once upon a time", "n_predict": 30, "ignore_eos": True}
        while not ended.is_set():
            assert request(port, "/completion", body, timeout=600)[0] == 200

    ended = threading.Event()
    with serving(llama_cpp_build, smollm(size)) as port, ThreadPoolExecutor() as threads:
        others = [threads.submit(keep_asking, port) for _ in range(2 * is_loaded)]
        try:
            found = [EXAM.ask(port, None, 600) for _ in range(ROUNDS)]
            assert not any(other.done() for other in others)
        finally:
            ended.set()
    assert found == [SmokeResult()] * ROUNDS


@pytest.mark.parametrize("harm", BROKEN)
def test_broken_weights_do_not(llama_cpp_build, tmp_path, harm):
    with serving(llama_cpp_build, harm(tmp_path / "model.gguf")) as port:
        assert "are noise" in EXAM.ask(port, None, 600).doubt


def test_noise_is_rolled_back_and_the_owners_questions_gate_too(rig, served):
    healthy = argv_of(served)
    harms = broken_models.nan_in_the_last_norm, *(BROKEN if IS_WHOLE else ())
    versions = [{"model": {"file": str(h(rig.folder / f"{h.__name__}.gguf"))}} for h in harms]
    for keys in (*versions, {"args": ["--chat-template", broken_models.DROPS_THE_MESSAGE]}):
        rig.serve(chat=service(**keys))
        output = rig.apply(status=1)
        assert "questions of your own" in output and "answering again" in output
        assert argv_of(served) == healthy and answers(served)

    running, question = pid(served), {"ask": "What is the capital of Italy?"}
    rig.serve(chat=service(expect=[question | {"contains": "Oslo"}]))
    assert "without 'Oslo'" in rig.apply(status=1) and pid(served) == running
    assert "test_service_answers" in rig.failing_checks()
    rig.serve(chat=service(expect=[question | {"contains": "rome"}]))
    rig.apply()
    assert pid(served) == running


def test_a_first_version_that_gives_noise_fails_the_run_and_gets_no_requests(rig):
    services = {"chat": service(model=tiny_model(rig, 0))}
    rig.declare(a={"services": services, "gateway": GATEWAY})
    assert "its answers are noise" in rig.apply(status=1, KEY=KEY)
    assert not pid(rig.host("a")) and chat(rig.host("a"), "chat", seconds=5)[0] != 200
