from subprocess import CompletedProcess

import pytest

from sparkform.agent import gpu
from sparkform.agent.gpu_clock import SampleClock
from sparkform.agent.memory_usage import ListGpuProcesses, gpu_processes, retained_by_driver
from sparkform.agent.system import TIMED_OUT, Failure


def test_an_nvidia_smi_that_hangs_is_asked_once_and_nothing_is_concluded(monkeypatch):
    asked, said = [], "nvidia-smi timed out after 30 s"
    monkeypatch.setattr(gpu, "_hung", [])
    monkeypatch.setattr(
        gpu, "run", lambda *argv, **_: asked.append(argv) or CompletedProcess(argv, TIMED_OUT, said)
    )
    assert (gpu_processes(), SampleClock().run(), retained_by_driver()) == (None, [], 0)
    with pytest.raises(Failure, match=said):
        ListGpuProcesses().run()
    assert (len(asked), gpu.gpu_hang()) == (1, said)
