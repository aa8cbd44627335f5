"""Flex attention is no dispatcher op, and what runs inside it depends on the back end."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from .. import _core
from .probe import probing

# In a replay, a block mask's first tensor has its number among the graph's masks under this name.
NUMBER_OF_MASK = "_flopwatch_mask"
_TILE_WITHOUT_MASK = 1 << 30


def parts_of_mask(mask: Sequence[Any]) -> dict[str, Any]:
    """By the names that the core reads. It is empty for the mask that stands for none."""
    tensors = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")
    parts = dict(zip(("queries", "keys", *tensors), mask, strict=False))
    parts["query_tile"], parts["key_tile"] = mask[-3:-1]
    return {} if parts["query_tile"] == _TILE_WITHOUT_MASK else parts


def _count_calls_of(
    operator: Any, mask_at: int, is_traced: Callable[[], object], undo: ExitStack
) -> None:
    cls, name = type(operator), f"higher_order::{operator.name()}"
    call = cls.__call__

    @functools.wraps(call)
    def counted(self: object, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(call, self, *args, **kwargs)
        if torch.compiler.is_compiling() or is_traced():
            return run()
        if len(args) <= mask_at or not all(isinstance(arg, torch.Tensor) for arg in args[:3]):
            _core.note_uncounted(name)
            return run()
        arguments = dict(zip(("query", "key", "value"), args, strict=False))
        with probing("the masks of flex attention"):
            arguments |= parts_of_mask(args[mask_at])
            first = arguments.get("kv_num_blocks")
            arguments["mask_of_graph"] = getattr(first, NUMBER_OF_MASK, None)
        return _core.run_attention(name, arguments, run)

    cls.__call__ = counted
    undo.callback(setattr, cls, "__call__", call)


def count_flex_attention(undo: ExitStack) -> None:
    with probing("flex attention"):
        from torch._guards import TracingContext
        from torch._higher_order_ops.flex_attention import flex_attention, flex_attention_backward

        _count_calls_of(flex_attention, 4, TracingContext.try_get, undo)
        _count_calls_of(flex_attention_backward, 9, TracingContext.try_get, undo)
