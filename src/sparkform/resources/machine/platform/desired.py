"""The host that the verbs which touch none assume."""

from sparkform.fleet.node import SPARK_MEMORY
from sparkform.resources.machine.platform.facts import Gpu, Profile, Toolkit

STOCK_SPARK = Profile(
    home="/home/nvidia",
    memory=SPARK_MEMORY,
    machine="aarch64",
    processor="GB10",
    libc="2.39",
    compiler="13.3.0",
    has_rdma=True,
    gpu=Gpu("NVIDIA GB10", (12, 1), "580"),
    cuda=Toolkit("/usr/local/cuda-13.0/bin/nvcc", (13, 0, 88)),
)
