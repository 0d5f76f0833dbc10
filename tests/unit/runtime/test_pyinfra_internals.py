"""Fails when pyinfra drops a name or a phrase that runtime/pyinfra_internals.py relies on."""

import inspect
import subprocess
import sys
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
from pyinfra.api import Config, Inventory, State, operation
from pyinfra.api.util import log_error_or_warning
from pyinfra.context import ctx_host, ctx_state

from sparkform.runtime import pyinfra_internals as internals

PHRASES = {
    "pyinfra.connectors.ssh": ["self._put_file(", "self._get_file("],
    "pyinfra.api.operations": [internals.SUCCESS, internals.NO_CHANGES],
    "pyinfra.api.util": internals.STARTING.split(),
    "pyinfra.api.state": [internals.NO_HOSTS],
}
# Importing pyinfra_cli patches the interpreter.
COMMAND_LINE = """
import inspect
from pyinfra_cli import cli, exceptions, inventory, prints, util
assert inspect.getfullargspec(util._parallel_load_hosts).args == ["state", "callback", "name"]
assert "_parallel_load_hosts(" in inspect.getsource(util.load_deploy_file)
assert "_parallel_load_hosts(" in inspect.getsource(util.load_func)
assert "Inventory(groups.pop(" in inspect.getsource(inventory.make_inventory_from_files)
assert exceptions.UnexpectedExternalError(error := OSError(), "deploy.py").exception is error
assert '_do_confirm("Detected changes' in inspect.getsource(cli) and cli.click
assert inspect.getsource(cli._main).rstrip().endswith("_exit()")
assert '["Operation", ' in inspect.getsource(prints) and prints.print_rows
options = {option.name for option in cli.cli.params}
assert {"operations", "serial", "no_wait", "verbosity"} <= options
"""


@pytest.mark.parametrize(("module", "phrases"), PHRASES.items())
def test_its_phrases_are_there(module, phrases):
    source = inspect.getsource(resolve_name(module))
    assert [phrase for phrase in phrases if phrase not in source] == []


@pytest.mark.parametrize(
    "name", ["make_unix_command_for_host", "read_output_buffers", "run_local_process"]
)
def test_its_helpers_are_there(name):
    assert callable(getattr(internals.util, name))


def test_a_failed_operation_is_logged_in_the_words_that_are_filtered(caplog):
    assert 'f"executed {' in inspect.getsource(resolve_name("pyinfra.api.operations"))
    log_error_or_warning(SimpleNamespace(print_prefix=""), False, "executed 0 commands")
    assert internals.OPERATION_FAILED in caplog.text


def test_its_command_line_loads_deploys_and_inventories_as_expected():
    subprocess.run([sys.executable, "-c", COMMAND_LINE], check=True)


def test_its_state_and_hosts_show_what_is_asked_of_them():
    @operation()
    def step():
        seen.append(internals.present_operation(host))
        yield "true"

    state, seen = State(), []
    internals.when_hosts_exist(state, lambda: seen.append("hosts exist"))
    state.init(Inventory((["never.invalid"], {})), Config())
    (host,) = state.inventory
    with ctx_state.use(state), ctx_host.use(host):
        key = internals.id_of(step(name="A step", _if=lambda: True))
        assert (internals.current_state(), internals.current_host()) == (state, host)
        assert internals._arguments(host, sudo=True)["_sudo"] is True
    (recorded,) = internals.operations_of(host)
    assert (recorded.id, recorded.name, recorded.has_condition) == (key, "A step", True)
    assert recorded.would_change and internals.takes_part(host, key)
    assert seen == ["hosts exist", key]
    assert not internals.is_nested(host) and not internals.has_executed_all(state)
    assert isinstance(host.connector, internals.SSHConnector) and state.pool is not None
    assert internals.stdin_bytes(["a", "b\n"]) == b"a\nb\n"
