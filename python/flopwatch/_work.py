"""Teaches flopwatch about work that it cannot count by itself."""

import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, get_args

import torch

from . import _core

Kind = Literal["matmul", "convolution", "attention", "elementwise"]


@dataclass(frozen=True)
class Work:
    """An amount of arithmetic, at 2 FLOPs per multiply-add.

    Wherever one is expected, a plain integer stands for a matrix product. "elementwise" work goes
    to a column of its own. A `dtype` of None means that of the op's first tensor or the module's
    weights.
    """

    flops: int
    kind: Kind = "matmul"
    dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        flops = self.flops
        if isinstance(flops, float) and flops.is_integer():
            flops = int(flops)
        # A tensor is refused too: reading it could wait for the device.
        if isinstance(flops, torch.Tensor) or not hasattr(flops, "__index__"):
            raise TypeError(f"a count of FLOPs must be an integer, not {type(flops).__name__}")
        object.__setattr__(self, "flops", operator.index(flops))
        if not 0 <= self.flops < 2**63:
            raise ValueError(f"a count of FLOPs must be from 0 to 2**63 - 1, not {self.flops}")
        if self.kind not in get_args(Kind):
            raise ValueError(f"kind must be one of {get_args(Kind)}, not {self.kind!r}")
        if not isinstance(self.dtype, (torch.dtype, type(None))):
            raise TypeError(f"dtype must be a torch.dtype or None, not {self.dtype!r}")


def _as_work(work: Work | int) -> Work:
    return work if isinstance(work, Work) else Work(work)


def _check_callable(fn: object) -> None:
    if not callable(fn):
        raise TypeError(f"flopwatch: a rule must be callable, and {type(fn).__name__} is not")


def add_flops(work: Work | int) -> None:
    """Charges `work` to the current module and phase, for a kernel that bypasses the dispatcher.

    It does nothing outside a step or in compiled code.
    """
    if not torch.compiler.is_compiling():
        _core.add_flops(_as_work(work))


def register_rule(
    op_name: str, fn: Callable[[tuple[Any, ...], tuple[Any, ...]], Work | int]
) -> None:
    """Counts the op "namespace::op" with `fn(inputs, outputs)`, from the next step on.

    Both arguments are tuples in the order of the op's schema. The rule covers all overloads and all
    profilers, replaces any earlier or built-in one, and hides the products inside the op. If it
    raises, there is one warning and the op is listed as uncounted. The op may be defined later.
    """
    if not isinstance(op_name, str):
        raise TypeError(f'flopwatch: name the op with a string like "mylib::op", not {op_name!r}')
    _check_callable(fn)
    _core.register_rule(op_name, lambda inputs, outputs: _as_work(fn(inputs, outputs)))


def register_module_rule(
    type: type[torch.nn.Module],
    fn: Callable[[Any, tuple[Any, ...], dict[str, Any], Any], Work | int],
    backward: float = 2.0,
) -> None:
    """Counts attached modules of `type`, or a subclass, with `fn(module, args, kwargs, output)`.

    The result replaces all that was counted inside the call. `backward` times as much is charged
    when a gradient reaches the output. If the rule raises, there is one warning, the type is listed
    as uncounted, and what was counted inside stands.
    """
    if not (inspect.isclass(type) and issubclass(type, torch.nn.Module)):
        raise TypeError(f"flopwatch: a module rule needs a subclass of nn.Module, not {type!r}")
    _check_callable(fn)
    if not (isinstance(backward, (int, float)) and math.isfinite(backward) and backward >= 0):
        raise ValueError(f"flopwatch: backward must be a factor of 0 or more, not {backward!r}")
    factor = Fraction(backward)  # A float would round counts above 2**53.

    def rule(*call: Any) -> tuple[Work, int]:
        work = _as_work(fn(*call))
        return work, round(factor * work.flops)

    _core.module_rules[type] = rule
