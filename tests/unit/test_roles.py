"""`sparkform.roles` imports each role late, and is a plain package to whoever uses it."""

import inspect
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import pytest

from sparkform import roles


def test_the_inventory_is_read_before_any_role_is_imported():
    program = "import sys, sparkform.roles; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert [name for name in imported if name.startswith("sparkform.roles.")] == [
        "sparkform.roles.inventory"
    ]
    assert [name for name in imported if name.startswith("sparkform.resources.")] == []


def test_a_module_never_takes_the_place_of_its_role():
    for module in iter_modules(roles.__path__):
        import_module(f"sparkform.roles.{module.name}")
    assert [name for name in roles.__all__ if not inspect.isfunction(getattr(roles, name))] == []
    assert {*roles.__all__} <= {*dir(roles)}


def test_a_misspelt_role_is_named():
    with pytest.raises(ImportError, match="cannot import name 'servings'"):
        from sparkform.roles import servings  # noqa: F401
