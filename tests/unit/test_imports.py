"""Imports run one way, and each thing is known in one place."""

import ast
import re
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

import sparkform
from sparkform.agent.bundle import sources

PACKAGE = Path(sparkform.__file__).parent
# Each may import only those before it.
LAYERS = (
    "agent spec lock engines recipes fleet runtime resources verbs ssh roles starter checks lab cli"
)
USE_PYINFRA = "runtime/*", "*/operations*", "verbs/updates/reboot.py", "roles/*"
# roles/ is a link, which rglob does not follow.
TEXTS = {
    str(path.relative_to(PACKAGE)): path.read_text()
    for path in (*PACKAGE.rglob("*.py"), *PACKAGE.glob("roles/*.py"))
}


def imports_in(text):
    """Each module and name that it imports, at any depth of its code."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {path: set(imports_in(text)) for path, text in TEXTS.items()}


def importers(pattern, *, outside=()):
    paths = (path for path in IMPORTS if not any(fnmatch(path, place) for place in outside))
    return sorted(path for path in paths if any(re.match(pattern, name) for name in IMPORTS[path]))


@pytest.mark.parametrize("index", range(len(LAYERS.split())), ids=LAYERS.split())
def test_a_layer_is_imported_only_by_those_above_it(index):
    layer, *_ = allowed = LAYERS.split()[index:]
    outside = [f"{name}/*" for name in allowed]
    assert importers(rf"sparkform\.{layer}\b", outside=[*outside, "__main__.py", "facts.py"]) == []


def test_what_runs_on_a_host_needs_only_python_and_the_agent():
    for module, text in sources().items():
        foreign = (
            name for name in imports_in(text) if name.split(".")[0] not in sys.stdlib_module_names
        )
        assert [
            name for name in foreign if not {name, name.rpartition(".")[0]} & sources().keys()
        ] == [], module


def test_plans_are_pure():
    places = *USE_PYINFRA, "ssh/*", "cli/entry/*", "facts.py"
    assert importers(r"pyinfra|sparkform\.runtime\.(?!report_format|width)", outside=places) == []


def test_one_file_uses_pyinfras_internals():
    internal = r"pyinfra\.(connectors|context|api\.(arguments|util))|pyinfra_cli\.(?!main)"
    assert importers(internal) == ["runtime/pyinfra_internals.py"]


def test_units_know_nothing_of_models():
    knowing = importers(r"sparkform\.(engines|resources\.(workloads|content))")
    assert [path for path in knowing if path.startswith("resources/units/")] == []


def test_nothing_outside_the_engines_asks_which_engine_it_has():
    # A recipe is another tool's file, which names its own engine's flags.
    places = "engines/*", "recipes/*"
    assert importers(r"sparkform\.engines\.(llama_cpp|vllm|max|container)", outside=places) == []
    asking = re.compile(r"\.engine (==|!=|in|not in|is) |isinstance\([\w.]*engine\b")
    assert [
        path for path, text in TEXTS.items() if asking.search(text) and "engines/" not in path
    ] == []
