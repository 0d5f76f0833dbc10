"""The shell script that sets a container up from the inside, and then becomes its server."""

from collections.abc import Collection
from shlex import quote

from sparkform.agent.paths import API_KEY
from sparkform.engines.containers.launch import KEY_FILE, Command
from sparkform.spec import Service

INSIDE = "/sparkform"
_MODS = "/workspace/mods"
# The entry point of NGC's images. It selects CUDA's libraries, and then runs its arguments.
_NVIDIA_START = "/opt/nvidia/nvidia_entrypoint.sh"


def with_setup(service: Service, command: Command, slots: Collection[str]) -> list[str]:
    """Secrets are read from files here, so `docker inspect` and argv never hold them."""
    steps = [f". {INSIDE}/secrets/{slot}" for slot in slots if slot != API_KEY]
    if API_KEY in slots and command.key_variable:
        steps.append(f"read -r {command.key_variable} <{KEY_FILE}")
    steps += [f"cp {INSIDE}/files/{quote(name)} ." for name in sorted(service.files)]
    if service.mods:
        # The store keeps no modes, and a mod may run any of its files.
        copy = f"mkdir -p {_MODS}; cp -R {INSIDE}/mods/. {_MODS}; chmod -R u+wx {_MODS}"
        steps += ["WORKSPACE_DIR=$PWD", copy]
    for name in service.mod_folders:
        failed = quote(f"sparkform: the mod {name} failed")
        steps.append(f"(cd {_MODS}/{quote(name)} && ./run.sh) || {{ echo {failed}; exit 1; }}")
    if not steps and service.command:
        # Such an image may have no shell.
        return command.argv
    steps += [f'[ ! -x {_NVIDIA_START} ] || set -- {_NVIDIA_START} "$@"', 'exec "$@"']
    return ["/bin/sh", "-eac", "; ".join(steps), "sh", *command.argv]
