"""SGLang's server as `engine: sglang`."""

from functools import partial

from sparkform.recipes.access import LOOPBACK, carry_access
from sparkform.recipes.conversion import Conversion
from sparkform.recipes.hosts import carry_ranks, parallelism_of
from sparkform.recipes.share import carry_share

_USUAL_SLOTS = 48


def convert(job: Conversion) -> None:
    job.keys["engine"] = "sglang"
    named = job.take("--model-path --model") or "".join(job.command.take_leading()[:1])
    model = job.set_model(named, job.take("--revision"))
    job.keys["alias"] = job.take("--served-model-name") or job.default("served_model_name") or model
    carry_access(job, LOOPBACK, "30000", enforces_key=True)
    carry_share(job, job.take("--mem-fraction-static"))
    job.move("--context-length", "context")
    job.move("--max-running-requests", "slots")
    if "slots" not in job.keys:
        job.keys["slots"] = _USUAL_SLOTS
        job.note(f"The recipe leaves concurrency to SGLang; here `slots` is {_USUAL_SLOTS}.")
    if job.command.take("--is-embedding") is not None:
        job.keys["task"] = "embed"
    job.command.take("--enable-metrics --sleep-on-idle")
    _carry_parallelism(job)
    _carry_draft(job)
    job.keys["args"] = job.command.words


def _carry_parallelism(job: Conversion) -> None:
    # Data-parallel attention divides the same hosts again.
    is_inner = job.command.peek("--enable-dp-attention") is not None
    sizes = parallelism_of(
        job,
        job.take("--tp-size --tp --tensor-parallel-size"),
        job.take("--pp-size --pp --pipeline-parallel-size"),
        "1" if is_inner else job.take("--dp-size --dp --data-parallel-size"),
    )
    carry_ranks(job, sizes, "SGLang", "--nnodes --node-rank --dist-init-addr --nccl-init-addr")


def _carry_draft(job: Conversion) -> None:
    revision = job.take("--speculative-draft-model-revision")
    draft = partial(job.set_draft, revision=revision)
    job.command.rewrite("--speculative-draft-model-path --speculative-draft-model", draft)
