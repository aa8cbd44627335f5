"""An amount of arithmetic."""

import operator
from dataclasses import dataclass
from typing import Literal, get_args

import torch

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


def as_work(work: Work | int) -> Work:
    return work if isinstance(work, Work) else Work(work)
