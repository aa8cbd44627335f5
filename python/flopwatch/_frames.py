"""Reads the variables of a running frame."""

import inspect
import sys
from collections.abc import Mapping
from types import FrameType


def locals_of(frame: FrameType) -> Mapping[str, object]:
    variables = frame.f_locals
    if sys.version_info >= (3, 13) or not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return variables
    # This is a copy that the frame keeps, and with it whatever the function lets go of. Only if the
    # function itself has called locals() are there more references than the frame's and these two.
    copy = dict(variables)
    if sys.getrefcount(variables) <= 3:
        variables.clear()
    return copy
