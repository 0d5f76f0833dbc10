"""How many hosts a recipe takes, and how it divides the model among them."""

import re
from dataclasses import dataclass

from sparkform.recipes.conversion import Conversion


@dataclass(frozen=True)
class Parallelism:
    tensor: int
    pipeline: int
    data: int

    @property
    def hosts(self) -> int:
        # A Spark has one GPU.
        return self.tensor * self.pipeline * self.data


def parallelism_of(
    job: Conversion, tensor: str | None = None, pipeline: str | None = None, data: str | None = None
) -> Parallelism:
    """From the command's sizes, or else from `defaults`, by which sparkrun counts hosts."""

    def size(given: str | None, kind: str) -> int:
        default = job.default(f"{kind}_parallel")
        if re.fullmatch(r"[1-9][0-9]{0,3}", text := given or default or "1"):
            return int(text)
        job.refuse(f"the {kind} parallel size is not a whole number above 0", "write it like 2")
        return 1

    return Parallelism(size(tensor, "tensor"), size(pipeline, "pipeline"), size(data, "data"))


def fewest_hosts(job: Conversion) -> int:
    fields = job.recipe.fields
    return max(fields.min_nodes, 2 if fields.cluster_only or fields.mode == "cluster" else 1)


def carry_workers(job: Conversion, hosts: int) -> None:
    fields, given = job.recipe.fields, len(job.workers)
    most = 1 if fields.solo_only or fields.mode == "solo" else fields.max_nodes
    if hosts < fewest_hosts(job) or hosts > (most or hosts):
        cause = f"the command runs on {_hosts(hosts)}, which the recipe's own limits rule out"
        job.refuse(cause, "make its parallel sizes agree with `min_nodes` and `max_nodes`")
    elif given != hosts - 1:
        cause = f"the recipe runs on {_hosts(hosts)}, but --workers names {given or 'none'}"
        fix = f"name {_hosts(hosts - 1)} besides the first" if hosts > 1 else "omit --workers"
        job.refuse(cause, f"{fix}, or change the recipe's parallel size")
    elif given:
        job.keys["workers"] = list(job.workers)
        job.note("Put it under the first host, with an entry in `links` that reaches each worker.")


def carry_ranks(job: Conversion, sizes: Parallelism, server: str, rank_flags: str) -> None:
    refuse_replicas(job, sizes)
    if sizes.tensor > 1 and sizes.pipeline > 1:
        cause = "the recipe is both tensor and pipeline parallel, and a service is one of them"
        job.refuse(cause, "set one of the two sizes to 1")
    elif sizes.data == 1:
        carry_workers(job, sizes.hosts)
    if "workers" in job.keys:
        job.keys["parallel"] = "pipeline" if sizes.pipeline > 1 else "tensor"
    if sizes.hosts > 2:
        job.note(
            f"These hosts must all be on one link, through a switch. sparkform cannot run {server} "
            "over a ring or mesh of cables, even if the recipe was written for one."
        )
    if job.command.take(rank_flags) is not None:
        job.note("The recipe's multi-node flags are left out: sparkform derives them on each host.")


def require_one_host(job: Conversion, sizes: Parallelism, server: str) -> None:
    limit = f"sparkform imports {server} for one"
    if (hosts := max(sizes.hosts, fewest_hosts(job))) > 1:
        job.refuse(
            f"the recipe needs {hosts} hosts, and {limit}", "use a recipe for vLLM or SGLang"
        )
    elif job.workers:
        job.refuse(f"--workers names further hosts, and {limit}", "omit --workers")


def refuse_replicas(job: Conversion, sizes: Parallelism) -> None:
    if sizes.data > 1:
        cause = "data parallelism has no equivalent"
        job.refuse(cause, "set its size to 1, and put the service on each host")


def _hosts(count: int) -> str:
    return f"{count} host{'s' * (count != 1)}"
