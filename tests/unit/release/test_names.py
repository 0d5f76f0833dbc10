"""What the release offered to deploys, checks and scripts is still there. More may be added."""

import dis
import inspect
import re
from importlib import import_module
from uuid import uuid4

import pytest

from support.release import stored

POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"
# What docs/ci.md and docs/library.md promise to an owner's checks.
CHECKS = """
def test_node(node):
    assert node.spec == node.fleet.hosts[node.name]
    ports = {name: service.port for name, service in node.spec.enabled_services.items()}
    assert ports.items() <= {member.name: member.port for member in node.members}.items()

def test_member(member):
    assert member.name in member.unit and member.port > 1023 and member.service.engine

def test_link(node, link):
    assert node.name in node.fleet.links[link].hosts

def test_server(server):
    assert server.port == server.service.port

def test_keyed_server(keyed_server):
    assert keyed_server.service.api_key

def test_native(native):
    assert native.service.engine == "llama.cpp"

def test_container(container):
    assert container.service.image

def test_gpu_member(node, gpu_member):
    assert node.spec.accelerator == "cuda"
"""


def describe(thing):
    """A class is a map of its members, a function a list of parameters, and the rest None."""
    if inspect.isclass(thing):
        return {name: describe(getattr(thing, name, None)) for name in sorted(names_in(thing))}
    if callable(thing):
        parameters = inspect.signature(thing).parameters.values()
        return [[p.name, p.kind.name, default_of(p)] for p in parameters]
    return None


def default_of(parameter):
    if parameter.default is parameter.empty:
        return None
    # A function's repr holds its address.
    return "a function" if callable(parameter.default) else repr(parameter.default)


def names_in(cls):
    """Without what it inherits from pydantic or Python."""
    names = set()
    for own in (base for base in cls.__mro__ if base.__module__.startswith("sparkform.")):
        names |= {*vars(own), *inspect.get_annotations(own)}
        # Only the code of __init__ shows an instance's attributes.
        if inspect.isfunction(init := vars(own).get("__init__")):
            names |= {i.argval for i in dis.get_instructions(init) if i.opname == "STORE_ATTR"}
    return {name for name in names if not name.startswith("_")} - {"model_config"}


def broken(released, now, at):
    if released is not None and type(released) is not type(now):
        yield f"{at} is another kind of thing"
    elif isinstance(released, dict):
        for name, member in released.items():
            if name in now:
                yield from broken(member, now[name], f"{at}.{name}")
            else:
                yield f"{at}.{name} is gone"
    elif isinstance(released, list):
        yield from (f"{at}: {fault}" for fault in broken_calls(released, now))
    elif now is not None:
        yield f"{at} is no longer a value"


def broken_calls(released, now):
    added = {name: (index, kind, default) for index, (name, kind, default) in enumerate(now)}
    for index, (name, kind, default) in enumerate(released):
        new_index, new_kind, new_default = added.pop(name, (None, None, None))
        if new_kind is None:
            yield f"`{name}` is gone"
        elif new_kind != kind or (kind in POSITIONAL and new_index != index):
            yield f"`{name}` is passed in another way"
        elif default not in (None, new_default):
            yield f"`{name}` has another default"
    for name, (_, kind, default) in added.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"`{name}` is new, and has no default"


def exported(module):
    module = import_module(module)
    return {name: describe(getattr(module, name)) for name in module.__all__}


@pytest.mark.parametrize("module", stored("python.json"))
def test_python_names_take_the_same_arguments(module):
    assert list(broken(stored("python.json")[module], exported(module), module)) == []


class Passes(list):
    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self.append(report.nodeid.partition("::")[2])


def run_checks(folder, text, *flags):
    """In this process, since another would take a second to import the same modules."""
    # A name that was used before would give the module that was imported before.
    path, passes = folder / f"test_{uuid4().hex}.py", Passes()
    path.write_text(text)
    options = "--import-mode=importlib", "--assert=plain", "--capture=no", "--rootdir", str(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        argv = ["-p", "sparkform.checks.fixtures", *options, *flags, str(path)]
        assert pytest.main(argv, plugins=[passes]) == 0
    return sorted(passes)


def test_an_owners_checks_run_for_the_same_hosts_and_processes(released_fleet):
    assert run_checks(released_fleet, CHECKS) == stored("checks.json")["cases"]


def test_every_fixture_is_still_there(released_fleet):
    names = stored("checks.json")["fixtures"]
    text = "".join(f"def test_{name}({name}): pass\n" for name in names)
    # This finds each fixture but runs none, so no host is contacted.
    run_checks(released_fleet, text, "--setup-plan")


def help_of(verb, sparkform, capsys):
    """What each flag takes, and under "" the words that go with no flag."""
    with pytest.raises(SystemExit) as ended:
        sparkform(*verb.split(), "--help")
    assert ended.value.code == 0
    # What the help calls a value is free to change.
    text = re.sub(r"(?<![-\w])[A-Z][A-Z_]*(,\.\.\.)?", "X", capsys.readouterr().out)
    usage, _, text = text.partition("\n\n")
    words = " ".join(usage.split()).removeprefix(f"usage: sparkform {verb}")
    takes = {"": re.sub(r"\[-([^][]|\[[^]]*\])*\]", "", words).strip()}
    for line in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
        spellings = [spelling.partition(" ") for spelling in line.split(", ")]
        takes |= {flag: spellings[-1][2] for flag, _, _ in spellings}
    return takes


@pytest.mark.parametrize("verb", stored("verbs.json"))
def test_a_verb_takes_the_same_flags(verb, sparkform, capsys):
    released, now = stored("verbs.json")[verb], help_of(verb, sparkform, capsys)
    words, new_words = released.pop(""), now.pop("")
    assert re.fullmatch(rf"{re.escape(words)}( ?\[.*\])?", new_words), "new words must be optional"
    assert {flag: now.get(flag) for flag in released} == released
