"""The gate reads real models' answers. SPARKFORM_GATE=all asks three models 50 times each."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sparkform.agent.network import request
from sparkform.resources.units.host.smoke import SmokeResult
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest
from support import broken_models
from support.local_server import serving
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


def test_nor_do_weights_that_give_no_number(llama_cpp_build, tmp_path):
    model = broken_models.nan_in_the_last_norm(tmp_path / "model.gguf")
    with serving(llama_cpp_build, model) as port:
        assert EXAM.ask(port, None, 600).doubt


def test_nor_does_a_template_that_drops_the_question(llama_cpp_build):
    template = "--chat-template", broken_models.DROPS_THE_MESSAGE
    with serving(llama_cpp_build, smollm("135M"), *template) as port:
        assert "drops the user's message" in EXAM.ask(port, None, 600).doubt


@pytest.mark.parametrize(("answer", "passes"), [("Oslo", False), ("rome", True)])
def test_the_owners_questions_count_too(llama_cpp_build, answer, passes):
    exam = replace(EXAM, expect=[("What is the capital of Italy?", answer)])
    with serving(llama_cpp_build, smollm("135M")) as port:
        assert (not exam.ask(port, None, 600).failure) == passes
