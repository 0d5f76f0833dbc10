"""YAML in, frozen and validated models out."""

from sparkform.spec.app import App
from sparkform.spec.fleet import Fleet, Link
from sparkform.spec.gateway import Gateway
from sparkform.spec.host import Host, Hub, Memory, Ssh
from sparkform.spec.job import Job
from sparkform.spec.load import find_inventory, load_fleet
from sparkform.spec.problems import BadInput, Problem
from sparkform.spec.secret import Secret
from sparkform.spec.service import Service
from sparkform.spec.sources import LlamaCpp, Model
from sparkform.spec.system import System

__all__ = [
    "App",
    "BadInput",
    "Fleet",
    "Gateway",
    "Host",
    "Hub",
    "Job",
    "Link",
    "LlamaCpp",
    "Memory",
    "Model",
    "Problem",
    "Secret",
    "Service",
    "Ssh",
    "System",
    "find_inventory",
    "load_fleet",
]
