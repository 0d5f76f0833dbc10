import pytest

from support.app_host import AppHost


@pytest.fixture
def host(root, monkeypatch, folder):
    return AppHost(root, monkeypatch, folder)
