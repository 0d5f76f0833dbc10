import json

import pytest

from sparkform.fleet.budget import budget_of
from sparkform.spec.problems import Invalid
from sparkform.verbs.bench import reference_speeds
from sparkform.verbs.bench.host import speed, streams, weights
from sparkform.verbs.bench.plan import DEPTHS, benchmark_of, endpoints, lengths, plan_sweep
from support.fleets import GEMMA, GPT_OSS, QWEN

VLLM = "engine: vllm, image: local, memory: 0.7"


def head_of(folder):
    return folder.nodes()["a"].members[0]


def ceiling_of(head):
    return reference_speeds.ceiling(head, head.engine.bytes_per_token(head.service, head.node.lock))


@pytest.mark.parametrize(("tokens", "found"), [(11, 7), (21, 7), (81, 7), (1, 21)])
def test_a_longer_answer_at_the_same_pace_is_no_faster(tokens, found):
    answer = streams.TimedAnswer(1, 1 + (tokens - 1) / 10, tokens)
    assert streams.speed_at_length([answer], 21) == pytest.approx(found)


def test_a_published_figure_needs_the_same_model_quant_and_depth(folder):
    head = head_of(folder.service(model=GPT_OSS))
    assert [reference_speeds.published(head, test) for test in ("prompt", "generation")] == [
        2438,
        57.8,
    ]
    assert [reference_speeds.published(head, "prompt", d) for d in (0, 32768, 64)] == [
        2444,
        1567,
        None,
    ]
    assert ceiling_of(head) is None
    head = head_of(folder.service(model=f"{GEMMA}:Q4_0"))
    assert reference_speeds.published(head, "generation") is None
    size = head.node.lock.model(head.service.model).size
    assert ceiling_of(head) == pytest.approx(273e9 / size, rel=0.01)


@pytest.mark.parametrize(
    ("keys", "model", "figure"),
    [
        ("memory: 30G", "{path: /m/gemma-4-31B-it-Q4_K_M.gguf}", 11),
        ("memory: 30G", "{path: /m/gemma-4-310B-it-Q4_K_M.gguf}", None),
        (VLLM, "{path: /m/Gemma-4-31B-IT-NVFP4}", 6.6),
        (VLLM, "{path: /m/gpt-oss-120b-mxfp4}", None),
    ],
)
def test_a_published_figure_is_for_one_engine(folder, keys, model, figure):
    head = head_of(folder.service(keys, model=model))
    assert reference_speeds.published(head, "generation") == figure


@pytest.mark.parametrize(
    ("names", "size"),
    [
        ("model.embed_tokens model.layers.0.mlp model.vision_tower.0", 200),
        ("model.embed_tokens model.layers.0.mlp lm_head", 200),
        ("model.embed_tokens model.layers.0.mlp.experts.0", None),
    ],
)
def test_a_dense_snapshot_counts_what_each_token_reads(tmp_path, names, size):
    tensors = {name: {"data_offsets": [0, 100]} for name in names.split()}
    header = json.dumps(tensors | {"__metadata__": {}}).encode()
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert weights.ReadDenseBytes(str(tmp_path)).run() == size


def test_a_link_that_reports_200_and_carries_13_is_flagged():
    assert "reports 200 Gb/s and carries 13.0" in reference_speeds.link_warning(13, 200)
    assert reference_speeds.link_warning(60, 200) is reference_speeds.link_warning(13, None) is None


def test_a_sweep_goes_only_as_deep_as_the_budget(folder):
    head = head_of(folder.service("context: 8k, slots: 1, cache: 4 GiB", model=f"{GEMMA}:Q4_0"))
    roomy = budget_of(head.node)
    assert plan_sweep(head, {"a": roomy}, DEPTHS).depths == list(DEPTHS)
    full = budget_of(head.node, strangers={"another program": roomy.spare})
    sweep = plan_sweep(head, {"a": full}, (*DEPTHS, 65536, 131072))
    assert sweep.depths[0] == 0 and "on a, which has" in sweep.skipped[131072]
    assert sweep.claim <= full.claims["chat"].total


def test_a_sweep_places_layers_as_its_service_does(folder):
    folder.write(f"""
        hosts:
          a: {{services: {{big: {{model: "{QWEN}:Q4_K_M", workers: [b], split: {{a: 1, b: 1}}}}}}}}
          b:
        links: [{{hosts: [a, b]}}]
        """)
    head = head_of(folder)
    new, old = (
        " ".join(benchmark_of(head).argv(usage, [0, 4096], endpoints(head)))
        for usage in ("--device --load-mode", "--mmap")
    )
    assert "-p 2048 -n 32 -ub 2048 -fa 1 -d 0,4096" in new and "--load-mode none" in new
    layers = "/".join(map(str, head.layers))
    assert f"--rpc 192.168.100.11:50052 -ts {layers} --device RPC0/CUDA0 -ngl 999" in new
    assert "--mmap 0" in old and "--device" not in old


@pytest.mark.parametrize("takes_ignore_eos", [True, False])
def test_speeds_come_from_the_clock_and_the_token_counts(monkeypatch, takes_ignore_eos):
    """An engine that reads 1000 tokens a second and writes 50, with a context of 1500."""
    now, prompts = [0.0], []

    def engine(port, path, body, key, timeout):
        prompts.append(body["messages"][0]["content"])
        read, written = 2 * len(prompts[-1].split()), min(body["max_tokens"], 90)
        if read > 1500 or ("ignore_eos" in body and not takes_ignore_eos):
            return 400, "refused"
        now[0] += read / 1000 + (written - 1) / 50
        usage = {"prompt_tokens": read + 40, "completion_tokens": written}
        return 200, json.dumps({"usage": usage | {"prompt_tokens_details": {"cached_tokens": 40}}})

    monkeypatch.setattr(speed, "request", engine)
    monkeypatch.setattr(speed, "is_held_by", lambda run_id: True)
    monkeypatch.setattr(speed.time, "perf_counter", lambda: now[0])
    job = speed.TimeService("bench", "chat", "run", 1, "chat", "chat", None, 2048, 128)
    found = job.run(lambda doing: None)
    assert vars(found["prompt"]) == pytest.approx({"tokens": 1024, "value": 1000}, rel=0.02)
    assert vars(found["generation"]) == pytest.approx({"tokens": 89, "value": 50})
    assert len({prompt.split()[0] for prompt in prompts}) == len(prompts)


@pytest.mark.parametrize("room", [256, 1024, 4096, 65536])
@pytest.mark.parametrize("turns", [2, 4, 20])
def test_conversations_fit_in_the_context_or_are_refused(room, turns):
    if room // turns < 52:
        with pytest.raises(Invalid, match="do not fit"):
            lengths(room, turns)
    else:
        opening, each = lengths(room, turns)
        assert opening + turns * 3 * each < 2 * room and each >= 4
