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
    "agent spec lock engines recipes fleet runtime resources verbs ssh roles starter clients "
    "checks lab cli"
)
RESOURCES = [
    "units",
    *(f"machine.{name}" for name in ("platform", "ownership", "links", "system", "packages")),
    *(f"content.{name}" for name in ("artifacts", "models", "builds", "images", "docker")),
    *("guards", "firewall"),
    *(f"workloads.{name}" for name in ("host", "states", "mounts", "contained", "kind")),
    *(f"workloads.{name}" for name in ("services", "apps", "jobs", "managed")),
    *("workloads.plan", "workloads.operations", "gateway", "watch"),
]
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


def resource_of(module):
    parts = module.removesuffix(".py").replace("/", ".").removeprefix("sparkform.")
    names = [name for name in RESOURCES if f"{parts}.".startswith(f"resources.{name}.")]
    return max(names, key=len, default=None)


def test_resources_stand_in_one_order():
    backward = [
        f"{path} imports {name}"
        for path in IMPORTS
        if path.startswith("resources/") and not path.endswith("__init__.py")
        for name in IMPORTS[path]
        if name.startswith("sparkform.resources.")
        and RESOURCES.index(resource_of(name)) > RESOURCES.index(resource_of(path))
    ]
    assert backward == []


@pytest.mark.parametrize("kind", ["services", "apps", "jobs", "managed"])
def test_no_kind_of_workload_imports_another(kind):
    others = importers(rf"sparkform\.resources\.workloads\.{kind}\b", outside=[f"*/{kind}/*"])
    assert [path for path in others if fnmatch(path, "resources/workloads/*/*")] == []


def test_units_know_no_model_no_kind_of_workload_and_no_haproxy():
    own = {path: text for path, text in TEXTS.items() if path.startswith("resources/units/")}
    assert own.keys() & importers(r"sparkform\.(engines|resources\.(?!units\b))") == set()
    knowing = re.compile(r"(?i)haproxy|\.kind\b|enabled_(apps|services)")
    assert [path for path, text in own.items() if knowing.search(text)] == []


def test_nothing_outside_the_engines_asks_which_engine_it_has():
    # A recipe is another tool's file, which names its own engine's flags.
    places = "engines/*", "recipes/*"
    assert importers(r"sparkform\.engines\.(llama_cpp|vllm|max|container)", outside=places) == []
    asking = re.compile(r"\.engine (==|!=|in|not in|is) |isinstance\([\w.]*engine\b")
    assert [
        path for path, text in TEXTS.items() if asking.search(text) and "engines/" not in path
    ] == []
