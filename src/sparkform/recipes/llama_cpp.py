"""`llama-server` as a llama.cpp service."""

import re

from sparkform.recipes.access import LOOPBACK, carry_access
from sparkform.recipes.command import flag_of, values_of
from sparkform.recipes.conversion import REPOSITORY, Conversion
from sparkform.recipes.hosts import carry_workers, fewest_hosts, parallelism_of, refuse_replicas
from sparkform.spec.service import CACHE_TYPES

_GPU_LAYERS = "--n-gpu-layers -ngl --gpu-layers"
_DRAFT = "--hf-repo-draft -hfd -hfrd --spec-draft-hf --model-draft -md --spec-draft-model"
_EVERY_LAYER = re.compile(r"all|-1|99|[1-9][0-9]{2,}")


def convert(job: Conversion) -> None:
    job.keys["engine"] = "llama.cpp"
    _carry_models(job)
    carry_access(job, LOOPBACK, "8080", enforces_key=True)
    job.move("--ctx-size -c", "context")
    job.move("--parallel -np", "slots")
    job.move("--ubatch-size -ub", "ubatch")
    for key, automatic in ("context", "0"), ("slots", "-1"):
        if job.keys.get(key) == automatic:
            del job.keys[key]
            job.note(f"The recipe leaves `{key}` to llama.cpp. Here it has sparkform's default.")
    if "slots" in job.keys and job.command.peek("--kv-unified -kvu") is None:
        job.note("The slots share one pool of `context` tokens, and do not get a fixed part each.")
    for flags, task in ("--embedding --embeddings", "embed"), ("--rerank --reranking", "rerank"):
        if job.command.take(flags) is not None:
            job.keys["task"] = task
    _carry_cache_type(job)
    _carry_hosts(job)
    _modernise(job)
    job.keys["args"] = job.command.words


def _carry_models(job: Conversion) -> None:
    model = job.set_model(job.take("--hf-repo -hf -hfr --model -m"))
    if file := job.take("--hf-file -hff"):
        revision = job.default("model_revision") or "main"
        job.keys["model"] = {"repo": model.partition(":")[0], "revision": revision, "files": [file]}
    job.keys["alias"] = job.take("--alias -a") or job.default("served_model_name") or model
    if draft := job.take(_DRAFT):
        if REPOSITORY.fullmatch(draft.partition(":")[0]) and not draft.endswith(".gguf"):
            job.keys["draft"] = draft
        else:
            job.refuse("the draft is a file in the recipe's container", "write -hfd org/repo:QUANT")
    elif "draft-" in (job.peek("--spec-type") or ""):
        job.note(f"If the drafter is a file of its own beside the model, add `draft: {model}`.")
    if job.command.take("--no-mmproj") is None:
        job.note("If the model takes images, add `mmproj: true`; no projector loads unasked.")


def _carry_cache_type(job: Conversion) -> None:
    keys = job.take("--cache-type-k -ctk") or "f16"
    values = job.take("--cache-type-v -ctv") or "f16"
    # One that is not known comes first, and is refused with the service.
    finer = min(keys, values, key=lambda kind: kind in CACHE_TYPES and CACHE_TYPES.index(kind) + 1)
    if keys != values:
        job.note(f"`kv_cache_type` sets the cache's keys and values alike, so both are {finer}.")
    if finer != "f16":
        job.keys["kv_cache_type"] = finer


def _carry_hosts(job: Conversion) -> None:
    sizes = parallelism_of(job)
    refuse_replicas(job, sizes)
    hosts = sizes.hosts if sizes.hosts > 1 else max(fewest_hosts(job), len(job.workers) + 1)
    carry_workers(job, hosts)
    mode = job.take("--split-mode -sm")
    if hosts > 1 and (sizes.tensor > 1 or mode not in (None, "layer")):
        job.note("sparkform splits a model by layers, and not as the recipe does.")
    elif mode not in (None, "layer"):
        job.note("`--split-mode` is left out: one GPU has nothing to split.")


def _modernise(job: Conversion) -> None:
    """Recipes were written for older builds, and repeat what sparkform passes anyway."""
    if job.command.take("--no-mmap") is not None:
        job.note("`--no-mmap` is left out: sparkform already loads without mmap.")
    if _EVERY_LAYER.fullmatch(job.peek(_GPU_LAYERS) or ""):
        job.take(_GPU_LAYERS)
        job.note("`--n-gpu-layers` is left out: sparkform already puts every layer on the GPU.")
    for group in job.command.groups:
        if flag_of(group) in ("-fa", "--flash-attn") and not values_of(group):
            group.append("on")
        elif flag_of(group) and "=" in group[0]:
            group[:] = [flag_of(group), *values_of(group)]
