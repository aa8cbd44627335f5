"""Triton kernels on one square tile. All are named like products, which must not decide."""

# mypy: disallow-untyped-decorators=False

from typing import Any

import triton
import triton.language as tl


def flops_of_square(_grid: Any, _kernel: Any, args: dict[str, Any]) -> dict[str, int]:
    return {"flops32": 2 * args["size"] ** 3}


@triton.jit
def tile(size: tl.constexpr) -> tl.tensor:
    return tl.arange(0, size)[:, None] * size + tl.arange(0, size)[None, :]


@triton.jit
def plain_gemm(source: tl.tensor, target: tl.tensor, size: tl.constexpr) -> None:
    x = tl.load(source + tile(size))
    tl.store(target + tile(size), tl.dot(x, x))


@triton.jit(launch_metadata=flops_of_square)
def described_gemm(source: tl.tensor, target: tl.tensor, size: tl.constexpr) -> None:
    x = tl.load(source + tile(size))
    tl.store(target + tile(size), tl.dot(x, x))


@triton.jit
def scale_before_gemm(source: tl.tensor, target: tl.tensor, size: tl.constexpr) -> None:
    tl.store(target + tile(size), size * tl.load(source + tile(size)))
