"""The servers that `make` unpacks beside the tests' Python, and does not install."""

import sys
from pathlib import Path

_FOLDER = Path(sys.prefix, "servers/usr")
HAPROXY = str(_FOLDER / "sbin/haproxy")
REGISTRY = str(_FOLDER / "bin/docker-registry")
PROMTOOL = str(_FOLDER / "bin/promtool")
