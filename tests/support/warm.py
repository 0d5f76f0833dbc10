"""The command and pyinfra, for `forks`. Their imports would take most of a short verb's time."""

import inspect
import os
import pkgutil
import runpy
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

from support.forks import Fork, forking

# The variable that tells a fork where to get others.
FORKS = "TEST_FORKS"
# The first patches the interpreter.
_LIBRARIES = (
    "pyinfra_cli.main pyinfra.local gevent.fileobject gevent.threadpool gevent.resolver.thread "
    "encodings.idna pytest testinfra.host gguf huggingface_hub.hf_api"
)
_NOT_IMPORTED = "sparkform.__main__", "sparkform.cli.entry.", "sparkform.checks", "sparkform.lab"


def controllers(folder, module=__name__):
    # huggingface_hub and numpy read these once, when they are imported.
    env = {"HF_HOME": str(folder / "hf"), "OPENBLAS_NUM_THREADS": "1"}
    return forking(module, folder / "controllers", **env)


def prepare():
    for name in [name for name in os.environ if name.startswith("HF_") and name != "HF_HOME"]:
        del os.environ[name]
    for name in _LIBRARIES.split():
        import_module(name)
    for name in ("sparkform", "pyinfra.connectors"):
        _import_all(import_module(name))
    import_module("huggingface_hub.utils").get_session()
    import_module("huggingface_hub.utils").close_session()
    import_module("sparkform.agent.bundle").agent_zip()
    _hasten_pyinfra()
    _build_models(import_module("pydantic").BaseModel)
    _fork_for_python()


def run(argv, cwd):
    import_module("gevent").reinit()
    os.chdir(cwd)
    sys.argv = list(argv)
    sys.path.insert(0, cwd)
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)


def _import_all(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not found.name.startswith(_NOT_IMPORTED):
            module = import_module(found.name)
            if found.ispkg:
                _import_all(module)


def _hasten_pyinfra():
    """Most of its time goes to source lines that it never reads, and to answers that it has had."""

    def place(frame):
        code = frame.f_code
        return inspect.Traceback(code.co_filename, frame.f_lineno, code.co_name, None, None)

    inspect.getframeinfo = lambda frame, context=1: place(frame)
    import_module("pyinfra.api.util").getframeinfo = place
    arguments, connectors = (import_module(f"pyinfra.api.{n}") for n in ("arguments", "connectors"))
    arguments.get_type_hints = cache(arguments.get_type_hints)
    connectors.entry_points = cache(connectors.entry_points)
    connectors.get_all_connectors()


def _build_models(base):
    """Otherwise each fork would build the validators that it uses."""
    for model in base.__subclasses__():
        if model.__module__.startswith("sparkform."):
            model.model_rebuild(raise_errors=False)
        _build_models(model)


def _fork_for_python():
    """The command starts pyinfra, and that may start the checks."""

    def start(argv, env=None, stdout=None, pass_fds=(), **options):
        with Path(os.devnull).open("w") as nothing:
            output = {None: 1, subprocess.DEVNULL: nothing}.get(stdout, stdout)
            files = {0: 0, 1: output if isinstance(output, int) else output.fileno(), 2: 2}
            files |= {number: number for number in pass_fds}
            sys.stdout.flush()
            env = env or os.environ
            return Fork(os.environ[FORKS], files, env, argv=argv[2:], cwd=Path.cwd())

    def finish(argv, stdout=None, **options):
        with tempfile.TemporaryFile("w+") as kept:
            is_kept = stdout == subprocess.PIPE
            status = start(argv, stdout=kept if is_kept else stdout, **options).wait()
            kept.seek(0)
            return subprocess.CompletedProcess(argv, status, kept.read() if is_kept else None)

    def either(forked, plain):
        def choose(argv, *more, **options):
            is_python = list(argv[:2]) == [sys.executable, "-m"]
            return (forked if is_python else plain)(argv, *more, **options)

        return choose

    subprocess.Popen = either(start, subprocess.Popen)
    subprocess.run = either(finish, subprocess.run)
