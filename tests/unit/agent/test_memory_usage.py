import pytest

from sparkform.agent.memory_usage import (
    GIB,
    driver_share,
    held_back,
    parse_cma_blocks,
    parse_gpu_processes,
    parse_meminfo,
)


def test_memory_that_the_kernel_cannot_account_for_is_the_drivers():
    text = "MemTotal: 120000 kB\nMemFree: 3000 kB\nCached: 35000 kB\nAnonPages: 2000 kB\nHuge: 0"
    assert driver_share(parse_meminfo(text), 10000 * 1024) == 70000 * 1024


def test_gpu_processes_are_read_whatever_their_names():
    text = "12, /opt/a, b/python, 96581\n13, llama-server, [N/A]\nNo running processes found"
    assert parse_gpu_processes(text) == {12: ("/opt/a, b/python", 96581 * 2**20)}


@pytest.mark.parametrize(
    ("total", "free", "blocks", "is_held"),
    [
        (0.125, 0.07, 0, False),
        (0.125, 0.07, 0.3, False),
        (0.125, 9.3, 0, True),
        pytest.param(0, 0, 9.3, True, id="the page cache has filled them"),
    ],
)
def test_kexec_handover_is_seen(total, free, blocks, is_held):
    memory = {"CmaTotal": total * GIB, "CmaFree": free * GIB, "CmaBlocks": blocks * GIB}
    assert bool(held_back(memory)) == is_held


def test_cma_blocks_are_counted_in_every_zone():
    text = (
        "Page block order: 9\nPages per block:  512\n\nFree pages count per migrate type\n\n"
        "Number of blocks type  Unmovable  Movable  Reclaimable  HighAtomic   CMA  Isolate \n"
        "Node 0, zone      DMA          1      900            0           0    96        0 \n"
        "Node 0, zone   Normal        500    57000          200           0  4697        0 \n"
    )
    assert parse_cma_blocks(text) == (96 + 4697) * 512
    assert parse_cma_blocks(text.replace("CMA", "Other")) == parse_cma_blocks("") == 0
