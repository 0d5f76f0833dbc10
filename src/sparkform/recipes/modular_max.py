"""`max serve` as `engine: max`."""

from sparkform.recipes.access import EVERYONE, carry_access
from sparkform.recipes.conversion import Conversion
from sparkform.recipes.hosts import parallelism_of, require_one_host
from sparkform.recipes.share import carry_share


def convert(job: Conversion) -> None:
    job.keys["engine"] = "max"
    model = job.set_model(
        job.take("--model --model-path"), job.take("--huggingface-model-revision")
    )
    job.keys["alias"] = job.take("--served-model-name") or job.default("served_model_name") or model
    carry_access(job, EVERYONE, "8000", enforces_key=False)
    carry_share(job, job.take("--device-memory-utilization"))
    job.move("--max-length", "context")
    job.move("--max-batch-size", "slots")
    if "slots" not in job.keys:
        job.note("The recipe leaves the batch size to MAX; here `slots` sets it, by default to 4.")
    if (task := job.take("--task")) == "embeddings_generation":
        job.keys["task"] = "embed"
    elif task not in (None, "text_generation"):
        job.refuse("`--task` is neither text nor embeddings", "use a recipe that serves one")
    if job.take("--devices") not in (None, "gpu", "gpu:0"):
        cause = "`--devices` names something other than a Spark's one GPU"
        job.refuse(cause, "remove it; the host's `accelerator` chooses the device")
    require_one_host(job, parallelism_of(job), "MAX")
    job.keys["args"] = job.command.words
