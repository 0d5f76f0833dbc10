"""The share of memory that a recipe gives its server."""

import re

from sparkform.recipes.conversion import Conversion

# What leaves a stock Spark its reserve, a gateway and the start-up allowance.
LARGEST_SHARE, _LARGEST_GIB = 0.64, 77
_AT = "defaults", "gpu_memory_utilization"


def carry_share(job: Conversion, fraction: str | None, gigabytes: str | None = None) -> None:
    text = gigabytes or fraction or job.default("gpu_memory_utilization")
    at = _AT if _AT[1] in job.template.filled else ("command",)
    if text is None:
        job.keys["memory"] = LARGEST_SHARE
        job.note(f"The recipe states no share of memory, so `memory` is {LARGEST_SHARE}.")
    elif not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?|\.[0-9]+", text) or not float(text):
        job.refuse("the share of memory is not a number above 0", "write it like 0.6", *at)
    elif gigabytes or float(text) > 100:
        job.note(f"The recipe's {text} is gigabytes, not a fraction.")
        _set(job, f"{text} GiB", float(text) <= _LARGEST_GIB)
    elif float(text) > 1:
        cause = f"a share of {text} is no fraction, and could be gigabytes or a percentage"
        job.refuse(cause, "write it like 0.6, or pass it to `--gpu-memory-utilization-gb`", *at)
    else:
        _set(job, float(text), float(text) <= LARGEST_SHARE)


def _set(job: Conversion, asked: float | str, fits: bool) -> None:
    job.keys["memory"] = asked if fits else LARGEST_SHARE
    if not fits:
        job.note(
            f"The recipe's share of {asked} is lowered to {LARGEST_SHARE}, since loading a larger "
            "one can freeze a Spark. If the model needs more, raise it, and `sparkform check` "
            "names the key that accepts the risk."
        )
