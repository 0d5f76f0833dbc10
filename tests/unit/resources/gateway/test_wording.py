"""Only a run gives HAProxy a newly worded configuration, and one that it rejects is taken back."""

from dataclasses import replace

import pytest

from sparkform.agent.protocol import encode
from sparkform.agent.records import write_state
from sparkform.agent.system import Failure
from sparkform.resources.gateway import records
from sparkform.resources.gateway.host import config, process, syntax
from sparkform.resources.gateway.host.routes import SetRoutes
from support.gateway import routing, short_root


@pytest.fixture
def reloads(monkeypatch):
    """The text at each reload."""
    texts = []
    for module in (config, syntax):
        monkeypatch.setattr(module, "USER", "daemon")
    monkeypatch.setattr(SetRoutes, "_set_up_sockets", lambda job: None)
    monkeypatch.setattr(process, "_reload", lambda: texts.append(process.CONFIG.read_text()))
    with short_root(monkeypatch):
        yield texts


def set_routes(**fields):
    routes = routing(**fields)
    routes = replace(routes, wording=config.wording_of(routes))
    SetRoutes("", "", routes, {}, {}).run(lambda doing: None)


def upgrade(monkeypatch, line):
    monkeypatch.setattr(config, "_defaults", lambda old=config._defaults: [*old(), line])


@pytest.mark.parametrize("is_of_a_release", [False, True])
def test_the_watch_keeps_the_text_until_a_run(reloads, monkeypatch, is_of_a_release):
    set_routes()
    if is_of_a_release:
        write_state(records.RECORD, encode(routing()))
    upgrade(monkeypatch, "retries 2")
    process.follow()
    assert len(reloads) == 1
    set_routes()
    assert "retries 2" in reloads[1]


def test_a_text_that_is_rejected_reaches_neither_the_watch_nor_a_boot(reloads, monkeypatch):
    set_routes()
    upgrade(monkeypatch, "no such keyword")
    with pytest.raises(Failure, match="rejects its configuration; it keeps its earlier routes"):
        set_routes()
    process.follow()
    assert reloads == [process.CONFIG.read_text()]
    process.CONFIG.unlink()
    process.main(["starting"])
    assert reloads == [process.CONFIG.read_text()]


def test_the_addresses_of_an_interface_are_added_to_the_stored_text():
    routes = routing(listen="eth0")
    text = config.with_addresses(config.config_text(routes), routes, {"eth0": ["192.0.2.1"]})
    assert "\nfrontend public\n  bind 192.0.2.1:4000 interface eth0\n" in text
