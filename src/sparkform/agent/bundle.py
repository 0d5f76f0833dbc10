"""The controller's side: pack the agent, word a request for it, and read its reply."""

import io
import json
import zipfile
import zlib
from base64 import b64encode
from functools import cache
from pathlib import Path
from typing import Any

from sparkform.agent.deploy_lock import Holder
from sparkform.agent.paths import COMMAND, PYTHON
from sparkform.agent.protocol import VERSION, Outcome, Request, decode, encode
from sparkform.agent.serve import REPLY_MARK, Envelope
from sparkform.agent.system import tail

_PACKAGE = Path(__file__).parents[1]
# These may import only the standard library and each other.
_PARTS = "facts", "records", "host", "host/*"
_SHIPPED = "agent/**/*.py", *(f"{top}/**/{n}.py" for top in ("resources", "verbs") for n in _PARTS)
# vLLM's units import it from the agent's zip, by this name.
_KEY_GUARD = "sparkform/resources/services/host/key_guard.py"
_NO_PYTHON = f"it lacks Python 3.11 or later at {PYTHON}, which DGX OS has"
# Imports the agent from standard input, so that reading a host writes nothing to it.
_LOADER = f"""
import base64, importlib.machinery, json, sys, zlib
sys.version_info >= (3, 11) or sys.exit({_NO_PYTHON!r})
sources = json.loads(zlib.decompress(base64.b64decode(input())))
class Loader:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "sparkform":
            known = any((other + ".").startswith(name + ".") for other in sources)
            return importlib.machinery.ModuleSpec(name, self, is_package=True) if known else None
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(compile(sources.get(module.__name__, ""), module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader())
from sparkform.agent.serve import main
main([])
"""


@cache
def sources() -> dict[str, str]:
    """The text of each module that runs on a host, by its name."""
    paths = sorted(path for pattern in _SHIPPED for path in _PACKAGE.glob(pattern))
    return {
        ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts): path.read_text("utf-8")
        for path in paths
        if path.stem not in ("__init__", "bundle")
    }


@cache
def agent_zip() -> bytes:
    """The same bytes on any controller: no dates, and no compressor to differ."""
    files = {f"{name.replace('.', '/')}.py": text for name, text in sources().items()}
    files[_KEY_GUARD] = sources()["sparkform.resources.workloads.services.host.key_guard"]
    folders = {folder for name in files for folder in Path(name).parents[:-1]}
    files |= {f"{folder}/__init__.py": "" for folder in folders}
    files["__main__.py"] = "from sparkform.agent.programs import main\nmain()\n"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.comment = b"sparkform agent %d" % VERSION
        for name, text in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), text)
    return packed.getvalue()


def invocation(
    request: Request[Any], holder: Holder | None = None, *, is_installed: bool = False
) -> tuple[list[str], str]:
    """A command and its input, which carries the agent along unless that `is_installed`."""
    message, name = json.dumps(encode(Envelope(VERSION, request, holder))), type(request).__name__
    if is_installed:
        return [*COMMAND, "call", name], f"{message}\n"
    argv = [PYTHON, "-ISXutf8", "-c", "exec(input())", name]
    return argv, f"exec({_LOADER!r})\n{_packed_sources()}\n{message}\n"


@cache
def _packed_sources() -> str:
    return b64encode(zlib.compress(json.dumps(sources()).encode(), 1)).decode()


def read_reply(output: str) -> Outcome:
    """Output with no reply in it is that of an agent that could not start, or that died."""
    _, mark, reply = output.rpartition(f"\n{REPLY_MARK}")
    if mark:
        return decode(Outcome, json.loads(reply.partition("\n")[0]))
    if _NO_PYTHON in output or f"{PYTHON}: not found" in output:
        return Outcome(error=_NO_PYTHON)
    return Outcome(error="sparkform's agent gave no reply", log=tail(output.strip()), crashed=True)
