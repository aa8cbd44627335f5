"""Counts or flags the Triton kernels that multiply, and leaves the others alone.

Launch hooks would make Inductor give up its static launcher, and the interpreter calls none. So
`run` is wrapped.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from . import _core
from ._kernel_source import multiplies_and_sums
from ._torch import formulas
from ._torch.off_device import off_device
from ._torch.probe import probing
from ._work import Work

_WHAT = "Triton kernels"
# The names in triton.language and in Gluon that multiply tiles.
_PRODUCTS = re.compile(r"dot(_scaled)?|(\w+_|w|wg)?(mma|mfma)(_v2|_scaled)?")
# Proton's convention: "flops", or "flops16" with the bits of the operands.
_DTYPES = {"": None, "8": torch.float8_e4m3fn, "16": torch.bfloat16, "32": torch.float32}
_DTYPES |= {"4": torch.float4_e2m1fn_x2, "64": torch.float64}

# Both are by the Python function that the kernel is made from.
_rules: WeakKeyDictionary[FunctionType, Callable[..., Work]] = WeakKeyDictionary()
_multiplies: WeakKeyDictionary[FunctionType, bool] = WeakKeyDictionary()


def is_kernel(value: object) -> bool:
    """Whether `triton.jit` has made it, perhaps inside an autotuner or heuristics."""
    jit = sys.modules.get("triton.runtime.jit")
    return jit is not None and isinstance(value, jit.KernelInterface)


def _innermost(kernel: Any) -> Any:
    return _innermost(kernel.fn) if is_kernel(kernel.fn) else kernel


def register(kernel: object, rule: Callable[[tuple[Any, ...], tuple[Any, ...]], Work]) -> None:
    _rules[_innermost(kernel).fn] = rule
    _core.note_new_rule()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _reaches_a_product(function: FunctionType, seen: set[FunctionType]) -> bool:
    if function in seen:
        return False
    seen.add(function)
    names = set(_names_in(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    values += inspect.getclosurevars(function).nonlocals.values()
    modules: set[ModuleType] = set()
    for value in values:
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            values += map(vars(value).get, names)  # The loop goes on to these.
        elif is_kernel(value):
            if _reaches_a_product(_innermost(value).fn, seen):
                return True
        elif isinstance(value, FunctionType) and _PRODUCTS.fullmatch(value.__name__):
            return True
    return multiplies_and_sums(function)


def _may_multiply(kernel: Any, arguments: tuple[Any, ...]) -> bool:
    """A kernel may also be handed another as an argument, as an epilogue is."""
    function = kernel.fn
    if (multiplies := _multiplies.get(function)) is None:
        multiplies = _multiplies[function] = _reaches_a_product(function, set())
    return multiplies or any(
        _may_multiply(_innermost(each), ()) for each in arguments if type(each) is type(kernel)
    )


def _stated_work(statement: Mapping[str, Any]) -> Work | None:
    stated = {
        bits: round(flops) if isinstance(flops, float) else flops
        for bits in _DTYPES
        if (flops := statement.get(f"flops{bits}")) is not None
    }
    parts = [Work(flops, dtype=_DTYPES[bits]) for bits, flops in stated.items()]
    if not parts:
        return None
    return Work(sum(part.flops for part in parts), dtype=max(parts, key=lambda p: p.flops).dtype)


def _count(
    kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], compiled: object
) -> Work | None:
    signature = inspect.signature(kernel.fn)
    # The other keywords are for the compiler.
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    if rule := _rules.get(kernel.fn):
        return rule(tuple(arguments.values()), ())
    options = getattr(kernel, "kwargs", None) or vars(kernel)  # The interpreter's, or the JIT's.
    if state := options.get("launch_metadata"):
        metadata = getattr(compiled, "metadata", None)
        metadata = metadata or SimpleNamespace(**{**kwargs, "name": kernel.fn.__name__})

        # Triton calls it only for a profiler's hook, so it may well read tensors on the device.
        def stated() -> Work | None:
            sizes = grid(arguments) if callable(grid) else grid
            return _stated_work(state(sizes, metadata, arguments))

        if work := off_device(stated):
            return work
    return formulas.count_kernel(kernel, grid, arguments)


def count_launch(
    kernel: Any,
    grid: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    launch: Callable[[], Any],
) -> Any:
    """`kernel` is no autotuner. The result is that of `launch`."""
    has_work = True
    with probing(_WHAT):
        has_work = kernel.fn in _rules or _may_multiply(kernel, (*args, *kwargs.values()))
    if has_work:
        count = functools.partial(_count, kernel, grid, args, kwargs)
        return _core.run_ruled(f"triton::{kernel.fn.__name__}", (args, kwargs), True, launch, count)
    result = _core.run_hidden(launch)  # Or CUPTI might take it for a product, by its name.
    _core.note_plain_kernel(args, kwargs)
    return result


def launch(run: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or kwargs.get("warmup") or not _core.is_countable():
        return run(kernel, *args, **kwargs)
    start = functools.partial(run, kernel, *args, **kwargs)
    return count_launch(kernel, kwargs.get("grid"), args, kwargs, start)


def hide_tuning(measure: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An autotuner launches its kernel hundreds of times, which is no work of the model's."""
    with _core.CompileScope():
        return measure(*args, **kwargs)
