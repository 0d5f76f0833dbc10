"""Any other server, as `engine: container`."""

from sparkform.recipes.access import LOOPBACK, carry_access
from sparkform.recipes.conversion import Conversion
from sparkform.recipes.hosts import parallelism_of, require_one_host
from sparkform.recipes.share import carry_share

_SHARE_FLAGS = "--mem-fraction-static --gpu-memory-utilization"


def convert_other(job: Conversion) -> None:
    model = job.set_model(None)
    if job.command.peek("--port") is None:
        fix = "write the server's command with `--host {host} --port {port}`"
        job.refuse("the command has no `--port`, so sparkform cannot place the server", fix)
    job.keys["engine"] = "container"
    carry_access(job, LOOPBACK, "8000", enforces_key=False)
    carry_share(job, job.peek(_SHARE_FLAGS))
    job.note("`memory` only budgets this server. Keep it in step with what `command` takes.")
    sizes = parallelism_of(
        job,
        job.peek("--tp-size --tp --tensor-parallel-size"),
        job.peek("--pp-size --pp --pipeline-parallel-size"),
        job.peek("--dp-size --dp --data-parallel-size"),
    )
    require_one_host(job, sizes, "this server")
    _mount_model(job, model)
    job.command.add("--host", "{host}", "--port", "{port}")
    job.keys |= {"alias": job.peek("--served-model-name") or model, "command": job.command.words}


def _mount_model(job: Conversion, model: str) -> None:
    for group in job.command.groups:
        for index, word in enumerate(group):
            flag, equals, value = word.rpartition("=")
            if value == model and not group[0].startswith("--served"):
                group[index] = f"{flag}{equals}{{model}}"
    if not any("{model}" in word for word in job.command.words):
        job.refuse("the command never names the model", "write `{model}` where it belongs")
