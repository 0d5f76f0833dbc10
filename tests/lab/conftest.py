import os
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sparkform.lab import Lab, chat_model
from support import warm
from support.hub import Hub
from support.parrot import write_parrot
from support.prebuilt import prebuilt
from support.rig import MODEL_FILE, REPO, Rig, service

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def lab():
    with Lab.up(f"test-{os.getpid()}", hosts=4) as lab:
        for host in lab.hosts.values():
            host.power_off()
        yield lab


@pytest.fixture(scope="session")
def parrot(tmp_path_factory):
    return write_parrot(tmp_path_factory.mktemp("parrot") / MODEL_FILE)


@pytest.fixture
def model(request, parrot):
    """The file that `service()` serves."""
    return chat_model() if request.node.get_closest_marker("real_model") else parrot


@pytest.fixture
def hub(lab, model):
    with Hub(lab.gateway) as hub:
        hub.publish(REPO, {MODEL_FILE: model})
        yield hub


@pytest.fixture(scope="session")
def forks():
    with TemporaryDirectory(dir="/tmp") as folder, warm.controllers(Path(folder)) as forks:
        yield forks


@pytest.fixture(scope="session")
def llama_cpp_build(lab, tmp_path_factory):
    return prebuilt(lab, tmp_path_factory.mktemp("build"))


@pytest.fixture
def rig(lab, hub, llama_cpp_build, tmp_path, forks):
    rig = Rig(lab, hub, llama_cpp_build, tmp_path, forks)
    yield rig
    rig.close()


@pytest.fixture
def served(rig):
    """spark-a, serving `chat`."""
    rig.serve(chat=service())
    rig.apply()
    return rig.host("a")


def pytest_collection_modifyitems(items):
    """Those that wait for minutes go first, so that none is left to run alone at the end."""
    items.sort(key=lambda item: item.path.name != "test_supervision.py")
