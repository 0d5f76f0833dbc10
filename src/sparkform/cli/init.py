"""Read some hosts, and write a fleet folder for them."""

import os
import re
import shlex
import sys
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sparkform.fleet.identity import ID_FILE, ensure_identity
from sparkform.runtime.width import show
from sparkform.spec import BadInput, Host, Problem, Secret
from sparkform.spec.document import Element
from sparkform.spec.explain import explain
from sparkform.spec.gateway import parse_listen
from sparkform.spec.host import LOCAL
from sparkform.spec.key import new_key
from sparkform.spec.problems import Invalid, Place
from sparkform.spec.scalars import LocalPath
from sparkform.ssh.shell import CommandFailed, Shell
from sparkform.starter import cables, folder
from sparkform.starter.folder import HostEntry
from sparkform.starter.hosts import Found, read_host

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_HOST = re.compile(r"(?:(?P<user>.+)@)?(?:(?P<name>[^:]+):(?P<port>\d+)|(?P<address>.*))")
_NO_SPARK = Problem(
    Place(),
    "this machine is not a DGX Spark",
    "name a host, as in `sparkform init nvidia@spark.local`, or try the demo: `sparkform lab demo`",
)


def init(options: Namespace) -> int:
    root = Path(options.folder)
    inventory = _new_inventory(root, options.inventory)
    has_own_names = any((root / "group_data").glob("all.y*ml"))
    wanted = {word: _keys(word, options) for word in options.host or [LOCAL]}
    specs = {word: _validated(word, keys, options.model) for word, keys in wanted.items()}
    listen = _listen(options.listen)
    key = _key(root / folder.KEY_FILE)
    with ExitStack() as stack:
        shells, entries = {}, list[HostEntry]()
        for word, keys in wanted.items():
            shell, found = _read(word, specs[word], stack)
            name = _name(keys["address"], found, [entry.name for entry in entries])
            model = options.model or folder.default_model(found)
            source = folder.MODELS.get(model, model) if has_own_names else model
            own = {key: value for key, value in keys.items() if (key, value) != ("address", name)}
            entries.append(HostEntry(name, own, found, source))
            shells[name] = shell
            show(*(f"{name}: {line}" for line in (found.description, *found.neighbours)))
        links = _links(shells, entries)
    files = {root / name: text for name, text in folder.shared_files().items()}
    if has_own_names:
        del files[root / folder.ALL]
    _write(files | {inventory: folder.inventory_text(entries, links, key, listen)})
    _write({root / folder.KEY_FILE: f"{key}\n"}, mode=0o600)
    if listen == "localhost":
        show("The gateway will serve its own host alone. `sparkform tunnel gateway` reaches it.")
    else:
        show(f"The gateway will listen on {listen}, in plain HTTP until you give it `tls`.")
    show(f"Your key is in {folder.KEY_FILE}, which git ignores. The inventory has only its hash.")
    if ensure_identity(root):
        show(f"wrote {root / ID_FILE}")
    _show_next_steps(root, inventory)
    return 0


def _new_inventory(root: Path, name: str | None) -> Path:
    if name and not _NAME.fullmatch(name):
        cause = f"{name!a} is not a name for an inventory"
        raise BadInput.at(Place(key="-i"), cause, "write it like studio")
    stem = re.sub(r"\.ya?ml$", "", name or "default")
    existing = [path.stem for path in root.glob("inventories/[!.]*.y*ml")]
    # A new `default` would silently take the place of the only inventory.
    if stem in existing or (existing and stem == "default"):
        fix = "start another folder with --folder DIR, or add an inventory to this with -i NAME"
        cause = f"already holds {', '.join(sorted(existing))}"
        raise BadInput.at(Place(str(root / "inventories")), cause, fix)
    return root / "inventories" / f"{stem}.yaml"


def _key(path: Path) -> str:
    """A folder that has a key keeps it for its further inventories."""
    if not path.exists():
        return new_key()
    try:
        if key := Secret.model_construct(file=LocalPath(path, str(path))).reveal_token():
            return key
    except Invalid as error:
        raise BadInput.at(Place(), error.cause, error.fix) from None
    raise BadInput.at(Place(str(path)), "is empty", "delete it, and rerun")


def _listen(word: str) -> str:
    try:
        return parse_listen(word)
    except Invalid as error:
        raise BadInput.at(Place(key="--listen"), error.cause, error.fix) from None


def _keys(word: str, options: Namespace) -> dict[str, Any]:
    """`word` is [USER@]ADDRESS[:PORT], or @local."""
    keys: dict[str, Any] = {"address": word}
    if word != LOCAL and (parts := _HOST.fullmatch(word)):
        keys["address"] = parts["name"] or parts["address"]
        port = parts["port"] and int(parts["port"])
        config = options.ssh_config and str(Path(options.ssh_config).absolute())
        ssh = {"user": parts["user"], "port": port, "config": config}
        keys["ssh"] = {key: value for key, value in ssh.items() if value not in (None, "")}
    if options.llama_cpp:
        keys["llama_cpp"] = _source(options.llama_cpp)
    return {key: value for key, value in keys.items() if value != {}}


def _source(word: str) -> dict[str, str]:
    if "://" in word:
        return {"archive": word}
    if (path := Path(word).absolute()).exists():
        return {"prebuilt" if path.is_dir() else "archive": str(path)}
    if re.search(r"^[./~]|\.(gz|tgz|xz|zip)$", word):
        raise BadInput.at(Place(key="--llama-cpp"), f"{word} does not exist", "check the path")
    return {"ref": word}


def _validated(word: str, keys: dict[str, Any], model: str | None) -> Host:
    services = {"chat": {"model": model}} if model else {}
    try:
        return Host.model_validate(keys | {"models": folder.MODELS, "services": services})
    except ValidationError as error:
        raise BadInput(explain(error, Host, Element(None, Place(key=word)))) from None


def _read(word: str, spec: Host, stack: ExitStack) -> tuple[Shell, Found]:
    is_local = spec.address == LOCAL
    if is_local and sys.platform != "linux":
        raise BadInput([_NO_SPARK])
    try:
        shell = stack.enter_context(Shell(word, spec))
    except OSError as error:
        raise OSError(f"{word}: {error}. Nothing was written.") from None
    found = read_host(shell)
    if is_local and not found.identity.is_spark:
        raise BadInput([_NO_SPARK])
    return shell, found


def _name(address: str, found: Found, taken: list[str]) -> str:
    """The name that was typed, unless that is only a number."""
    if address == LOCAL:
        return LOCAL
    is_number = re.fullmatch(r"[\d.]+|.*:.*", address)
    stem = (found.hostname if is_number else address).partition(".")[0]
    stem = stem if _NAME.fullmatch(stem) else "spark"
    choices = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in choices if name not in taken)


def _links(shells: dict[str, Shell], entries: list[HostEntry]) -> list[dict[str, int]]:
    cabled = {entry.name: entry.found.cabled for entry in entries if entry.found.cabled}
    try:
        links = cables.links_from(cables.listen(shells, cabled)) if len(cabled) > 1 else []
    except (CommandFailed, PermissionError) as error:
        show(f"Cables were not followed, so add `links` yourself: {error}", file=sys.stderr)
        return []
    for ports in links:
        show(f"link: {', '.join(f'port {port} of {host}' for host, port in ports.items())}")
    for host, ports_up in cabled.items():
        for port in (p for p in ports_up if not any(link.get(host) == p for link in links)):
            show(f"{host}: port {port} has a cable, which no link uses")
    return links


def _write(files: dict[Path, str], mode: int = 0o666) -> None:
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
                file.write(text)
            show(f"wrote {path}")
        except FileExistsError:
            show(f"kept your {path}")


def _show_next_steps(root: Path, inventory: Path) -> None:
    steps = [f"cd {shlex.quote(str(root))}"] if root != Path() else []
    if len(list(inventory.parent.glob("[!.]*.y*ml"))) > 1:
        steps.append(f"export SPARKFORM_INVENTORY={inventory.stem}")
    steps += ["sparkform check", "sparkform apply"]
    show("", "Next:", *(f"  {step}" for step in steps))
