"""sparkform's roles. Call `converge` for all of them, or any one from a deploy of your own."""

from sparkform.fleet.node import Node
from sparkform.roles.converge import converge
from sparkform.roles.day_to_day import pause, restart, resume
from sparkform.roles.docker import docker
from sparkform.roles.images import images
from sparkform.roles.inspection import rehash, status
from sparkform.roles.inventory import load_inventory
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
from sparkform.runtime.role import RoleResult
from sparkform.runtime.run import current_node

__all__ = [
    "Node",
    "RoleResult",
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
