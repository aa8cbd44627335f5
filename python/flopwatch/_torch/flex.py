"""Flex attention is no dispatcher op, and what runs inside it depends on the back end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _core
from .probe import give_up_after, probing
from .untraced import leave_untraced

# In a replay, a block mask's first tensor has its number among the graph's masks under this name.
NUMBER_OF_MASK = "_flopwatch_mask"
_TILE_WITHOUT_MASK = 1 << 30


def parts_of_mask(mask: Sequence[Any]) -> dict[str, Any]:
    """By the names that the core reads. It is empty for the mask that stands for none."""
    tensors = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")
    parts = dict(zip(("queries", "keys", *tensors), mask, strict=False))
    parts["query_tile"], parts["key_tile"] = mask[-3:-1]
    return {} if parts["query_tile"] == _TILE_WITHOUT_MASK else parts


def is_traced() -> bool:
    """Whether a compiler, and not the model, is calling a higher-order op."""
    try:
        return torch.compiler.is_compiling() or torch._guards.TracingContext.try_get() is not None
    except Exception as error:
        give_up_after("higher-order ops", error)
        return False


def _counting(mask_at: int) -> Callable[..., Any]:
    def counted(call: Callable[..., Any], operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(call, operator, *args, **kwargs)
        if is_traced():
            return run()
        name = f"higher_order::{operator.name()}"
        if len(args) <= mask_at or not all(isinstance(arg, torch.Tensor) for arg in args[:3]):
            _core.note_uncounted(name)
            return run()
        arguments = dict(zip(("query", "key", "value"), args, strict=False))
        with probing("the masks of flex attention"):
            arguments |= parts_of_mask(args[mask_at])
            first = arguments.get("kv_num_blocks")
            arguments["mask_of_graph"] = getattr(first, NUMBER_OF_MASK, None)
        return _core.run_attention(name, arguments, run)

    return counted


count_forward = _counting(mask_at=4)
count_backward = _counting(mask_at=9)
leave_untraced(is_traced)
