"""sparkform's roles. Call `converge` for all of them, or any one from a deploy of your own."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from sparkform.roles.inventory import load_inventory
from sparkform.runtime.run import current_node

if TYPE_CHECKING:
    from sparkform.roles.converge import converge
    from sparkform.roles.day_to_day import pause, restart, resume
    from sparkform.roles.docker import docker
    from sparkform.roles.images import images
    from sparkform.roles.inspection import rehash, status
    from sparkform.roles.links import links
    from sparkform.roles.llama_cpp import llama_cpp
    from sparkform.roles.managed_unit import managed_unit
    from sparkform.roles.models import models
    from sparkform.roles.mods import mods
    from sparkform.roles.ota import ota
    from sparkform.roles.platform import platform
    from sparkform.roles.removal import destroy, prune
    from sparkform.roles.serving import serving
    from sparkform.roles.system import system
    from sparkform.roles.toolchain import toolchain

__all__ = [
    "converge",
    "current_node",
    "destroy",
    "docker",
    "images",
    "links",
    "llama_cpp",
    "load_inventory",
    "managed_unit",
    "models",
    "mods",
    "ota",
    "pause",
    "platform",
    "prune",
    "rehash",
    "restart",
    "resume",
    "serving",
    "status",
    "system",
    "toolchain",
]
# Any other role has a module of its own name.
_MODULES = (
    dict.fromkeys(("pause", "restart", "resume"), "day_to_day")
    | dict.fromkeys(("rehash", "status"), "inspection")
    | dict.fromkeys(("destroy", "prune"), "removal")
)


class _Package(ModuleType):
    """Imports a role at its first use, so that hosts need not wait for all of them to log in."""

    def __getattr__(self, name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, name)}"), name)

    def __setattr__(self, name: str, value: object) -> None:
        # Python would put each module that it imports in the place of its role.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *__all__})


sys.modules[__name__].__class__ = _Package
