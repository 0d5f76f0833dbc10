import shutil

import pytest

from support.hub import Hub
from support.release import STORED


@pytest.fixture
def released_fleet(controller, tmp_path, monkeypatch):
    """A copy of the release's fleet folder, as the working directory. It must need no Hub."""
    folder = shutil.copytree(STORED / "fleet", tmp_path / "fleet")
    monkeypatch.chdir(folder)
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield folder
    assert hub.requests == []
