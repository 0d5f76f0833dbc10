from sparkform.agent.memory_usage import driver_share, parse_gpu_processes, parse_meminfo


def test_memory_that_the_kernel_cannot_account_for_is_the_drivers():
    text = "MemTotal: 120000 kB\nMemFree: 3000 kB\nCached: 35000 kB\nAnonPages: 2000 kB\nHuge: 0"
    assert driver_share(parse_meminfo(text), 10000 * 1024) == 70000 * 1024


def test_gpu_processes_are_read_whatever_their_names():
    text = "12, /opt/a, b/python, 96581\n13, llama-server, [N/A]\nNo running processes found"
    assert parse_gpu_processes(text) == {12: ("/opt/a, b/python", 96581 * 2**20)}
