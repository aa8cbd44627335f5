"""What flopwatch reads of Dynamo's private state. None of it imports Dynamo first."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from types import CodeType
from typing import Any

from .probe import probing

GRAPH_PREFIX = "__compiled_fn"  # Of the global variables that hold compiled graphs.

Compiled = Callable[..., Any]

# Each is given a key for a compiled function as that is called. Its result runs after the call.
call_watchers: list[Callable[[object], Callable[[], None]]] = []


def is_for_an_eager_op(code: CodeType) -> bool:
    """Flex attention, torch.cond and their like use Dynamo even when called eagerly."""
    is_flex = code.co_name == "_flex_attention_hop_wrapper"
    return is_flex or "/torch/_higher_order_ops/" in code.co_filename


def is_in_compiled_autograd() -> bool:
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(module and module.in_compiled_autograd_region)


def without_disable(compiled: Compiled) -> Compiled:
    """Our wrapper disables Dynamo already, and doing so twice would cost time in each call."""
    with suppress(ImportError):
        from torch._dynamo.eval_frame import innermost_fn

        return innermost_fn(compiled)
    return compiled


def compiled_copies_of(code: CodeType) -> list[CodeType]:
    if frames := sys.modules.get("torch._dynamo.eval_frame"):
        with probing("compiled code"):
            return [entry.code for entry in frames._debug_get_cache_entry_list(code)]
    return []


def watch_compiled_copies(undo: ExitStack, note: Callable[[CodeType, CodeType], None]) -> None:
    """`note` is given a frame's code, and the code that Dynamo has made to run in its place."""
    from torch._dynamo.convert_frame import register_bytecode_hook

    undo.callback(register_bytecode_hook(lambda code, new_code: note(code, new_code)).remove)


def installed_graphs() -> Iterator[tuple[dict[str, Any], str]]:
    """For each graph that has been compiled, the globals that hold it and its name there."""
    from torch._dynamo.utils import CleanupManager

    for cleanups in list(CleanupManager.instance.values.values()):
        for cleanup in cleanups:
            if cleanup.name.startswith(GRAPH_PREFIX) and cleanup.name in cleanup.scope:
                yield cleanup.scope, cleanup.name
