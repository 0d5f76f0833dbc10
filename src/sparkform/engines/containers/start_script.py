"""The shell scripts that set a container up from the inside, at deploy time and at a start."""

from collections.abc import Collection
from shlex import quote

from sparkform.agent.paths import API_KEY, INSIDE
from sparkform.engines.containers.launch import KEY_FILE, ServerCommand
from sparkform.spec import Service

AGENT_INSIDE = f"{INSIDE}/onhost.pyz"
_MODS = "/workspace/mods"
# The entry point of NGC's images. It selects CUDA's libraries, and then runs its arguments.
_NVIDIA_START = "/opt/nvidia/nvidia_entrypoint.sh"
# The library keeps what it downloads, and fetches nothing in an image that has the vocabulary.
_VOCABULARY = (
    "! python3 -c 'import openai_harmony' || python3 -c 'import openai_harmony as harmony; "
    "harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)'"
)


def preparing_steps(service: Service, command: ServerCommand) -> list[str]:
    """Give what may need a network. It is done at deploy time, and kept in an image."""
    steps = []
    if service.mods:
        # The store keeps no modes, and a mod may run any of its files.
        copy = f"mkdir -p {_MODS}; cp -R {INSIDE}/mods/. {_MODS}; chmod -R u+wx {_MODS}"
        steps += ["WORKSPACE_DIR=$PWD", copy]
    for name in service.mod_folders:
        failed = quote(f"sparkform: the mod {name} failed")
        steps.append(f"(cd {_MODS}/{quote(name)} && ./run.sh) || {{ echo {failed}; exit 1; }}")
    steps += [_VOCABULARY] if command.needs_vocabulary else []
    return [*_copies(service), *steps] if steps else []


def with_setup(service: Service, command: ServerCommand, slots: Collection[str]) -> list[str]:
    """Secrets are read from files here, so `docker inspect` and argv never hold them."""
    steps = [f". {INSIDE}/secrets/{slot}" for slot in slots if slot != API_KEY]
    if API_KEY in slots and command.key_variable:
        steps.append(f"read -r {command.key_variable} <{KEY_FILE}")
    if command.loads_key_guard:
        steps.append(f"PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{AGENT_INSIDE}")
    if not preparing_steps(service, command):
        steps += _copies(service)
    elif service.mods:
        steps.append("WORKSPACE_DIR=$PWD")
    steps += command.steps
    if not steps and service.command:
        # Such an image may have no shell.
        return command.argv
    steps += [f'[ ! -x {_NVIDIA_START} ] || set -- {_NVIDIA_START} "$@"', 'exec "$@"']
    return ["/bin/sh", "-eac", "; ".join(steps), "sh", *command.argv]


def _copies(service: Service) -> list[str]:
    return [f"cp {INSIDE}/files/{quote(name)} ." for name in sorted(service.files)]
