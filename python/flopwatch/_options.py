"""Hands keyword options to the core, which checks their values."""

import difflib
import os
from collections.abc import Collection, Mapping
from typing import Any

from . import _core

EXPECTED = {
    "output": "a path or None",
    "warmup_steps": "an integer",
    "log_every": "an integer",
    "blocks": "a type name or path glob, or a list of them",
    "blocks_every": "an integer",
    "time_all": "True or False",
    "timer": '"auto", "cupti", "events" or "host"',
    "peak_tflops": "a number or None",
    "causal": '"dense" or "half"',
    "elementwise": "True or False",
    "nvtx": "True or False",
    "log_all_ranks": "True or False",
    "rank": "an integer or None",
    "world_size": "an integer or None",
}


def _converted(name: str, value: Any) -> object:
    if name == "output":
        return b"" if value is None else os.fsencode(value)
    if name == "blocks":
        patterns = [value] if isinstance(value, (str, type)) else value or []
        return [pattern.__name__ if isinstance(pattern, type) else pattern for pattern in patterns]
    return value


def options_from(given: Mapping[str, object], allowed: Collection[str] = EXPECTED) -> _core.Options:
    options = _core.Options()
    for name, value in given.items():
        if name not in allowed:
            close = difflib.get_close_matches(name, allowed, n=1)
            cure = f"did you mean {close[0]}?" if close else f"choose from {', '.join(allowed)}"
            raise TypeError(f"flopwatch: unknown option {name}; {cure}")
        try:
            setattr(options, name, _converted(name, value))
        except TypeError:
            raise TypeError(f"flopwatch: {name} must be {EXPECTED[name]}, not {value!r}") from None
    return options
