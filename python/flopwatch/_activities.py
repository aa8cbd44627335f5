"""Sees the loop load data, save a checkpoint and collect garbage, and samples what else it does."""

import gc
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import _flopwatch_shared
import torch

from . import _core

# Under `flopwatch run`, it hears of each batch before the wait for it.
loading_listener: Callable[[], object] | None = None


def _timing(activity: _core.Activity) -> Callable[..., Any]:
    def timed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        _core.enter_activity(activity)
        try:
            return function(*args, **kwargs)
        finally:
            _core.exit_activity(activity)

    return timed


time_loading = _timing(_core.Activity.data)
time_saving = _timing(_core.Activity.save)


def load_batch(load: Callable[..., Any], iterator: object, /) -> Any:
    if loading_listener:
        loading_listener()
    batch = time_loading(load, iterator)
    size = getattr(getattr(iterator, "_index_sampler", None), "batch_size", None)
    _core.note_loaded(batch, size if isinstance(size, int) else 0)
    return batch


def sample_stack(undo: ExitStack) -> None:
    paths = __file__, _flopwatch_shared.__file__, torch.__file__, threading.__file__
    own, shared, of_torch, of_python = (os.path.dirname(path) + os.sep for path in paths)
    command = shared.replace("_flopwatch_shared", "_flopwatch_command")
    _core.set_folders([own, shared, command], of_torch, of_python)
    _core.start_sampling(threading.current_thread() is threading.main_thread())
    undo.callback(_core.stop_sampling)


def watch_collections(undo: ExitStack) -> None:
    gc.callbacks.append(_core.on_collection)
    # A collection may itself close the last profiler, and its end would then go unheard.
    undo.callback(_core.on_collection, "stop", None)
    undo.callback(gc.callbacks.remove, _core.on_collection)
