import os
import time

import pytest
from hypothesis import settings

from sparkform.cli.main import main
from support.fake.rig import FakeRig, workshop
from support.fleets import FleetFolder, publish_catalogue
from support.host_paths import relocations
from support.hub import Hub
from support.registry import TokenRegistry
from support.systemd import Systemd

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def catalogue(tmp_path_factory):
    """A Hub that all tests share, and so must not change."""
    with Hub() as hub:
        publish_catalogue(hub, tmp_path_factory.mktemp("catalogue"))
        yield hub


@pytest.fixture
def controller(tmp_path, monkeypatch):
    """A controller with a home of its own, and no token, proxy or settings."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "SPARKFORM_", "GIT_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("HF_HOME", str(home / "huggingface"))
    # huggingface_hub reads HF_HOME once, when it is imported.
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(home / "token"))
    return home


@pytest.fixture
def folder(controller, catalogue, tmp_path, monkeypatch):
    """An empty fleet folder, which is the working directory."""
    (tmp_path / "fleet").mkdir()
    monkeypatch.chdir(tmp_path / "fleet")
    monkeypatch.setenv("HF_ENDPOINT", catalogue.url)
    return FleetFolder(tmp_path / "fleet")


@pytest.fixture
def own_hub(folder, monkeypatch):
    """An empty Hub in the catalogue's place, for a test to fill or break."""
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


@pytest.fixture
def registry(controller):
    with TokenRegistry() as registry:
        yield registry


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A folder that stands for a host's /, for all that the agent keeps."""
    for module, name, path in relocations(tmp_path / "root"):
        monkeypatch.setattr(module, name, path)
    return tmp_path / "root"


@pytest.fixture
def systemd(root, monkeypatch):
    return Systemd(root, monkeypatch)


@pytest.fixture(scope="session")
def fake_workshop():
    with workshop() as shared:
        yield shared


@pytest.fixture
def fake(fake_workshop, tmp_path):
    """A fleet folder that is aimed at fake hosts."""
    rig = FakeRig(fake_workshop, tmp_path)
    yield rig
    rig.close()


@pytest.fixture
def pauses(monkeypatch):
    """Records the waits between retries, in place of taking them."""
    taken = []
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds and taken.append(seconds))
    return taken


@pytest.fixture
def sparkform(capsys):
    """Runs the command, and gives its status, output and errors."""

    def run(*arguments):
        return main(list(arguments)), *capsys.readouterr()

    return run


def pytest_collection_modifyitems(config, items):
    """A test that needs a real engine's venv runs only if its variable is set."""
    marks = ((item, item.get_closest_marker("needs_venv")) for item in items)
    unasked = [item for item, mark in marks if mark and not os.environ.get(mark.args[0])]
    config.hook.pytest_deselected(items=unasked)
    items[:] = [item for item in items if item not in unasked]
