"""The formulas that libraries have registered with torch.utils.flop_counter, as a last resort."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .. import _core
from .._work import Work

_Formula = Callable[..., Any]

_adopted = 0  # The registry only grows.


def _registry() -> Mapping[Any, _Formula]:
    return getattr(sys.modules.get("torch.utils.flop_counter"), "flop_registry", {})


def _work_of(name: str, flops: Any) -> Work:
    return Work(flops, "attention" if "attn" in name or "attention" in name else "matmul")


def _count_op(
    packet: Any, formula: _Formula, inputs: tuple[Any, ...], outputs: tuple[Any, ...]
) -> Work:
    schemas = (getattr(packet, overload)._schema for overload in packet.overloads())
    schema = next(each for each in schemas if len(each.arguments) == len(inputs))
    pairs = list(zip(schema.arguments, inputs, strict=True))
    args = [value for argument, value in pairs if not argument.kwarg_only]
    kwargs = {argument.name: value for argument, value in pairs if argument.kwarg_only}
    result = outputs[0] if len(outputs) == 1 else outputs or None
    return _work_of(schema.name, formula(*args, **kwargs, out_val=result))


def adopt_new_formulas() -> None:
    global _adopted
    registry = _registry()
    if len(registry) == _adopted:
        return
    for target, formula in list(registry.items())[_adopted:]:
        # ATen's ops have rules of ours, or are flagged because no formula is right.
        name = getattr(target, "_qualified_op_name", "aten::")
        if isinstance(target, torch._ops.OpOverloadPacket) and not name.startswith("aten::"):
            _core.register_last_resort(name, functools.partial(_count_op, target, formula))
    _adopted = len(registry)


def count_kernel(kernel: Any, grid: object, arguments: Mapping[str, Any]) -> Work | None:
    """Torch calls a Triton kernel's formula with the keywords of its higher-order op."""
    for target, formula in _registry().items():
        if target is kernel:
            flops = formula(grid=[grid], kwargs=arguments, out_val=None)
            return _work_of(kernel.fn.__name__, flops)
    return None
