"""PyTorch's global module hooks, for a Python without sys.monitoring.

Dynamo traces such hooks and guards on them, so they are taken out while compiled code runs.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as torch_module

from .. import _core
from .probe import probing

_KEY = -0xF10B  # No RemovableHandle has it.


def _before_call(module: torch.nn.Module, args: object) -> None:
    if not is_dynamo_compiling():
        _core.on_pre_hook(module)


def _after_call(*call: object) -> None:
    if not is_dynamo_compiling():
        _core.on_post_hook(*call)


class _Tables:
    """Making one raises if a name is missing."""

    def __init__(self) -> None:
        self.entries: list[tuple[Any, object]] = [
            (torch_module._global_forward_pre_hooks, _before_call),
            (torch_module._global_forward_hooks_with_kwargs, True),
            (torch_module._global_forward_hooks_always_called, True),
            (torch_module._global_forward_hooks, _after_call),
        ]
        self.all: tuple[Any, ...] = (
            *(table for table, _ in self.entries),
            torch_module._global_backward_hooks,
            torch_module._global_backward_pre_hooks,
        )

    def put_in(self) -> None:
        for table, entry in self.entries:
            table[_KEY] = entry

    def take_out(self) -> None:
        for table, _ in self.entries:
            table.pop(_KEY, None)


class ModuleHooks:
    def __init__(self) -> None:
        # Collecting a profiler closes it, which may happen while this thread holds the lock.
        self._lock = threading.RLock()
        self.tables: _Tables | None = None
        self._is_wanted = False
        self._is_in = False
        self._compiled_calls = 0

    def want(self, is_wanted: bool) -> None:
        with self._lock, probing("module calls"):
            self.tables = self.tables or _Tables()
            self._is_wanted = is_wanted
            self._update()

    def hide(self) -> Callable[[], None]:
        """Until the result is called."""
        with self._lock:
            self._compiled_calls += 1
            self._update()
        return self._show

    def _show(self) -> None:
        with self._lock:
            self._compiled_calls -= 1
            self._update()

    def _update(self) -> None:
        should_be_in = self._is_wanted and self._compiled_calls == 0
        if should_be_in != self._is_in and self.tables:
            self._is_in = should_be_in
            (self.tables.put_in if should_be_in else self.tables.take_out)()


module_hooks = ModuleHooks()


def add_hooks(undo: ExitStack) -> None:
    module_hooks.want(True)
    undo.callback(module_hooks.want, False)


def has_hook_of_others(has_any_hook: Callable[[], object]) -> object:
    """Or a compiled module would warn of ours at each call."""
    tables = module_hooks.tables
    return any(len(table) > (_KEY in table) for table in tables.all) if tables else has_any_hook()
