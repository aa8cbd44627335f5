"""How the rules that ship with flopwatch describe a kernel library's entry points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._work import Work


@dataclass(frozen=True)
class Op:
    """Counts a call as the core's rule for the op `name` would, lengths on a device too."""

    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    """`rule` is given the arguments by name. It raises NotImplementedError to flag a call."""

    module: str
    function: str
    rule: Callable[[Mapping[str, Any]], Work | int | Op]
    parameters: tuple[str, ...] = ()  # The first arguments of a function without a signature.
