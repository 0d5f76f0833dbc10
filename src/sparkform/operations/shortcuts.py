"""Spare pyinfra work that it repeats for each operation on each host. Its results stay the same."""

import inspect
from functools import cache
from types import FrameType

from pyinfra.api import arguments, util


def take_shortcuts() -> None:
    # It evaluates the same type hints at every call.
    vars(arguments)["all_global_arguments"] = cache(arguments.all_global_arguments)
    # It orders operations by file and line, for which `inspect` also finds and reads the source.
    vars(util).update(stack=_stack, getframeinfo=_position)


def _stack() -> list[tuple[FrameType]]:
    frames, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        frames.append((frame,))
    return frames


def _position(frame: FrameType) -> inspect.Traceback:
    return inspect.Traceback(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, [], 0)
