"""Converge NVIDIA DGX Sparks to a declared state."""

from importlib.util import find_spec

if not find_spec("fcntl"):
    raise SystemExit("sparkform runs on Linux, macOS or WSL. On Windows, install it inside WSL.")
