"""pyinfra orders and locates operations just as it does by itself."""

import subprocess
import sys

DEPLOY = """
from types import SimpleNamespace
from pyinfra.api import arguments, util
from sparkform.operations.shortcuts import take_shortcuts

def role():
    order = util.get_operation_order_from_stack(SimpleNamespace(current_deploy_filename=__file__))
    return order, util.get_call_location(), arguments.all_global_arguments()

for _ in "before", "after":
    print(role())
    take_shortcuts()
"""


def test_shortcuts_change_no_result(tmp_path):
    (deploy := tmp_path / "deploy.py").write_text(DEPLOY)
    output = subprocess.check_output([sys.executable, deploy], cwd=tmp_path, text=True)
    before, after = output.splitlines()
    assert before == after
    assert after.startswith("([11, 7], 'line 11 in deploy.py', [('_sudo'")
