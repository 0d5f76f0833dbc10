"""The two files that pyinfra is given."""

_INVENTORY_PY = '''"""Loads $SPARKFORM_INVENTORY, or else the only inventory, or else `default`."""

from sparkform.roles import load_inventory

globals().update(load_inventory(__file__))
'''
_DEPLOY_PY = '''"""What `sparkform apply` runs. Operations of your own can follow."""

from sparkform.roles import converge

converge()
'''
SCRIPTS = {"inventory.py": _INVENTORY_PY, "deploy.py": _DEPLOY_PY}
