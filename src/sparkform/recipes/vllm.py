"""`vllm serve` as `engine: vllm`."""

import json
import re
from functools import partial

from sparkform.engines.vllm import method_of
from sparkform.recipes.access import EVERYONE, carry_access
from sparkform.recipes.conversion import REPOSITORY, Conversion
from sparkform.recipes.hosts import carry_ranks, parallelism_of
from sparkform.recipes.share import carry_share

_USUAL_SLOTS = 256
_RANK_FLAGS = "--nnodes -n --node-rank -r --master-addr --master-port --headless"
_TASKS = {"embed": "embed", "embedding": "embed", "score": "rerank", "classify": "rerank"}


def convert(job: Conversion) -> None:
    job.keys["engine"] = "vllm"
    named = job.command.take_leading()
    if len(named) > 1:
        job.refuse("more than one word stands where the model belongs", "keep the model alone")
    model = job.set_model(job.take("--model") or "".join(named[:1]), job.take("--revision"))
    names = job.command.take("--served-model-name") or [job.default("served_model_name") or model]
    job.keys["alias"] = names[0]
    if len(names) > 1:
        job.command.add("--served-model-name", *names)
    if job.command.peek("--tokenizer") == [model]:
        job.take("--tokenizer")
        job.note("`--tokenizer` is left out: the model's own is the default.")
    carry_access(job, EVERYONE, "8000", enforces_key=True)
    carry_share(job, job.take("--gpu-memory-utilization"), job.take("--gpu-memory-utilization-gb"))
    _carry_limits(job)
    _carry_parallelism(job)
    _carry_task(job, model)
    _carry_draft(job)
    job.keys["args"] = job.command.words


def _carry_limits(job: Conversion) -> None:
    length = job.take("--max-model-len") or ""
    if length.lower() in ("auto", "-1"):
        job.command.add("--max-model-len", length)
    elif length:
        # To vLLM a small k is 1000, and a capital one 1024.
        short = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?)([km])", length)
        scale = {"k": 10**3, "m": 10**6}
        job.keys["context"] = round(float(short[1]) * scale[short[2]]) if short else length
    job.move("--max-num-seqs", "slots")
    if "slots" not in job.keys:
        job.keys["slots"] = _USUAL_SLOTS
        job.note(f"The recipe leaves concurrency to vLLM, so `slots` is its usual {_USUAL_SLOTS}.")


def _carry_parallelism(job: Conversion) -> None:
    sizes = parallelism_of(
        job,
        job.take("--tensor-parallel-size -tp --tensor-parallel"),
        job.take("--pipeline-parallel-size -pp --pipeline-parallel"),
        job.take("--data-parallel-size -dp"),
    )
    carry_ranks(job, sizes, "vLLM", _RANK_FLAGS)
    if "workers" in job.keys and job.command.take("--disable-log-stats") is not None:
        job.note("`--disable-log-stats` is left out: a hung group is found by its statistics.")
    backend = job.take("--distributed-executor-backend")
    if (backend := job.default("distributed_executor_backend") or backend) not in (None, "mp"):
        job.note(f"vLLM's own multi-node mode takes the place of the `{backend}` backend.")


def _carry_task(job: Conversion, model: str) -> None:
    stated = job.peek("--task") or job.peek("--convert") or ""
    if stated in _TASKS or job.peek("--runner") == "pooling":
        job.take("--runner")
        task = _TASKS.get(stated, "rerank" if "rerank" in model.lower() else "embed")
        job.keys["task"] = task
        job.note(f"The recipe serves a pooling model, so `task` is {task}.")


def _carry_draft(job: Conversion) -> None:
    def configured(text: str) -> str:
        try:
            config = json.loads(text)
        except (ValueError, RecursionError):
            config = None
        if not isinstance(config, dict):
            job.refuse("`--speculative-config` is not a JSON object", "put JSON in single quotes")
        elif REPOSITORY.fullmatch(model := str(config.get("model"))):
            config["model"] = job.set_draft(model, config.pop("revision", None))
            if not config.get("method") and (method := method_of(model)):
                config["method"] = method
            return json.dumps(config)
        return text

    job.command.rewrite("--speculative-config -sc", configured)
    for prefix in "--speculative-config.", "-sc.", "--spec-":
        if model := job.peek(f"{prefix}model"):
            revision = job.take(f"{prefix}revision")
            job.command.rewrite(f"{prefix}model", partial(job.set_draft, revision=revision))
            if (method := method_of(model)) and job.command.peek(f"{prefix}method") is None:
                job.command.add(f"{prefix}method", method)
    job.command.rewrite("--speculative-model", job.set_draft)
