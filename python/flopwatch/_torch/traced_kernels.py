"""In a compiled graph, and in an op made by `triton_op`, a Triton kernel is a higher-order op."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from .. import _core
from .._patching import replace
from .probe import probing

_WHAT = "Triton kernels in compiled code"


def count_traced_kernels(undo: ExitStack, count_launch: Callable[..., Any]) -> None:
    """`count_launch` is given a kernel, its grid, its arguments and a function that runs it."""
    with probing(_WHAT):
        from torch._guards import TracingContext
        from torch._higher_order_ops import triton_kernel_wrap

        operator = type(triton_kernel_wrap.triton_kernel_wrapper_mutation)
        table, call = triton_kernel_wrap.kernel_side_table, operator.__call__

        @functools.wraps(call)
        def counted(self: Any, /, *args: Any, **given: Any) -> Any:
            run = functools.partial(call, self, *args, **given)
            if (
                torch.compiler.is_compiling()
                or TracingContext.try_get()
                or not _core.is_countable()
            ):
                return run()
            launch = None
            with probing(_WHAT):
                kernel: Any = table.get_kernel(given["kernel_idx"])
                arguments = table.get_constant_args(given["constant_args_idx"]) | given["kwargs"]
                # An autotuner's choice is not known here, and changes no count.
                while hasattr(kernel.fn, "fn"):
                    configs = getattr(kernel, "configs", None)
                    arguments = (configs[0].kwargs if configs else {}) | arguments
                    kernel = kernel.fn
                launch = kernel, given["grid"][0], (), arguments
            return count_launch(*launch, run) if launch else run()

        replace(undo, operator, "__call__", counted)
