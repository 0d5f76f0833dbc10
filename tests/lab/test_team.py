"""The rendered command serves a team, by real llama-servers on loopback."""

import json
import math
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from sparkform.agent.network import request
from sparkform.engines.llama_cpp.argv import server_argv, worker_argv
from sparkform.engines.llama_cpp.unit import server_setup
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.services.desired import place
from support import gguf_models as models
from support.conversations import FIRST_WORD, Team, reread
from support.fleets import FleetFolder
from support.prebuilt import on_this_machine
from support.random_weights import write_model
from support.rig import until

CONTEXT, VOCABULARY, ANSWER = 1024, 512, 8
DENSE = models.TINY.cut_to(2)
KINDS = {
    "dense": DENSE,
    "sliding": models.gemma_4(6, 64, 128, 1, 1, 1, 32).but(
        {f"attention.{part}_length{swa}": 32 for part in ("key", "value") for swa in ("", "_swa")}
        | {"rope.dimension_count": 32, "rope.dimension_count_swa": 32}
    ),
    "hybrid": models.QWEN_3_5_27B.cut_to(4).but(
        models.state_space(128, 32, 2, 4)
        | {"embedding_length": 64, "feed_forward_length": 128}
        | {"attention.head_count": 1, "attention.head_count_kv": 1}
    ),
    "experts": models.transformer("gpt-oss", 2, 64, 64, 2, 1, 64).but(
        models.experts(4, 2, 64) | {"attention.sliding_window": 32}
    ),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def serve(llama_cpp_build, tmp_path):
    """Starts a service as its unit would, and gives its port and its sizes."""

    @contextmanager
    def running(argv):
        words = [*on_this_machine(llama_cpp_build / argv[0]), *argv[1:], "--threads", "1"]
        with (tmp_path / f"{argv[0]}.log").open("w") as log:
            env = {"LLAMA_CACHE": str(tmp_path)}
            with subprocess.Popen(words, stdout=log, stderr=log, env=env) as process:
                try:
                    yield
                finally:
                    process.kill()

    def start(model, **keys):
        model = model.but({"context_length": CONTEXT}, vocabulary=VOCABULARY, tokenizer=True)
        # Quantised products round differently in each batch, which would hide a wrong answer.
        file = str(write_model(tmp_path / "m.gguf", model.but(quant="F32", quants={})))
        keys |= {"model": {"file": file}, "port": (port := free_port())}
        keys |= {"draft": keys["model"]} if keys.get("draft") else {}
        hosts = {"a": {"accelerator": "cpu", "services": {"chat": keys}}}
        fleet = {"hosts": hosts | {"b": {"accelerator": "cpu"}}, "links": [{"hosts": ["a", "b"]}]}
        (member,) = FleetFolder(tmp_path).write(json.dumps(fleet)).nodes()["a"].members
        setup = server_setup(place(member, replace(STOCK_SPARK, gpu=None, cuda=None)))
        setup = replace(setup, program="llama-server", paths=dict.fromkeys(setup.paths, file))
        if setup.workers:
            worker = worker_argv("ggml-rpc-server", "127.0.0.1", own := free_port(), gpu=False)
            stack.enter_context(running(worker))
            until(lambda: accepts(own), 60, 0.05)
            setup = replace(setup, workers=[f"127.0.0.1:{own}"])
        stack.enter_context(running(server_argv(member.service, setup)))
        until(lambda: request(port, "/health")[0] == 200, 120, 0.05)
        return port, member.service.sizes

    with ExitStack() as stack:
        yield start


def assert_a_crowd_is_served(port, sizes):
    team = Team(port, VOCABULARY, system=16, answer=ANSWER, seed=1)
    turns = team.at_once(range(2 * sizes.slots), sizes.context - 16 - 2 * ANSWER)
    assert sizes.slots > 1
    assert {turn.reply and turn.reply["tokens_predicted"] for turn in turns} == {ANSWER}


def odds(team, prompt, **options):
    """Give a turn, and how likely it made each next token."""
    # No odds come with a byte that is half a letter.
    options |= {"n_predict": 1, "n_probs": VOCABULARY, "logit_bias": [[FIRST_WORD, 100]]}
    turn = team.ask(prompt, **options)
    tokens = turn.reply["completion_probabilities"][0]["top_logprobs"]
    return turn, [token["logprob"] for token in sorted(tokens, key=lambda token: token["id"])]


@pytest.mark.parametrize("kind", KINDS)
def test_a_team_stays_warm_and_no_request_fails(serve, kind):
    port, sizes = serve(KINDS[kind])
    team, six = Team(port, VOCABULARY, system=200, answer=ANSWER), range(6)
    assert (sizes.context, sizes.slots) == (CONTEXT, 4)
    team.in_turns(six, 300)
    assert reread(team.in_turns([*six, *six], 40)) <= 1.25
    assert reread(team.at_once(six, 40)) <= 1.25

    # After the others' turns, the first one's conversation comes back from the cache.
    team.in_turns(six[1:], 40)
    more = [FIRST_WORD] * 20
    turn, warm = odds(team, prompt := team.histories[0] + more)
    cold = odds(team, prompt, cache_prompt=False)[1]
    other = odds(team, team.histories[1][:400] + prompt[400:], cache_prompt=False)[1]
    assert turn.read < 2 * len(more)
    assert math.dist(warm, cold) < math.dist(other, cold) / 4

    # An agent's next conversation shares only its system prompt with its last.
    agent = Team(port, VOCABULARY, system=400, answer=ANSWER, seed=2)
    agent.in_turns([0, 0, 0, 0], 60)
    assert agent.in_turns([1], 30)[0].read <= 40

    assert_a_crowd_is_served(port, sizes)


@pytest.mark.parametrize(
    "keys",
    [{"draft": True}, {"workers": ["b"]}, {"slots": 3, "context": 500, "args": ["--kv-unified"]}],
    ids=["a drafter", "a group", "one pool"],
)
def test_no_request_fails_with_other_keys(serve, keys):
    assert_a_crowd_is_served(*serve(DENSE, **keys))


def test_inputs_that_come_together_are_embedded_as_they_are_alone(serve):
    port, sizes = serve(DENSE, task="embed")
    lengths = [30, 200, 90, 400, *[sizes.context - 1] * sizes.slots]
    inputs = [[FIRST_WORD + i * length % 199 for i in range(length)] for length in lengths]

    def embed(some):
        status, text = request(port, "/v1/embeddings", {"input": some}, timeout=120)
        assert status == 200, text
        return [one["embedding"] for one in json.loads(text)["data"]]

    alone = [embed([one])[0] for one in inputs]
    assert max(map(math.dist, embed(inputs), alone)) < 0.02
