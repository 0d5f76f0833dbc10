"""Run the agent's code with no root, on files under a folder."""

from importlib import import_module
from pathlib import Path

from sparkform.agent import paths
from sparkform.agent.bundle import sources

_KEPT = paths.HOME, paths.STATE, paths.RUNTIME, paths.SECRETS, paths.UNITS, paths.TRIAL_UNITS


def agent_modules():
    return list(map(import_module, sources()))


def relocations(root):
    """Give each module and name that holds one of the agent's paths, and its place under `root`."""
    # The controller chooses the files of secrets.
    modules = *agent_modules(), import_module("sparkform.resources.units.secret_files")
    return [
        (module, name, root / value.relative_to("/"))
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, Path)
        and any(map(value.is_relative_to, (*_KEPT, paths.NETPLAN_FILE, paths.CUDA_CACHES)))
    ]
