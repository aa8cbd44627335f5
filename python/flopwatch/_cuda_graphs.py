"""What runs while a CUDA graph is captured counts at each of its replays."""

import functools
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import torch

from . import _core
from ._patching import replace
from ._torch.dynamo import leave_untraced


def count_cuda_graphs(undo: ExitStack) -> None:
    kind = torch.cuda.CUDAGraph
    begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay
    # A graph may be captured anew while nothing watches, so none of this outlasts `undo`.
    works: WeakKeyDictionary[object, _core.CapturedWork] = WeakKeyDictionary()
    undo.callback(works.clear)

    @functools.wraps(begin)
    def capture_begin(graph: Any, /, *args: Any, **kwargs: Any) -> None:
        begin(graph, *args, **kwargs)
        works.setdefault(graph, _core.CapturedWork()).begin()

    @functools.wraps(end)
    def capture_end(graph: Any, /, *args: Any, **kwargs: Any) -> None:
        if work := works.get(graph):
            work.end()
        end(graph, *args, **kwargs)

    @functools.wraps(replay)
    def counted_replay(graph: Any, /, *args: Any, **kwargs: Any) -> None:
        work = works.get(graph) or _core.CapturedWork()
        work.replay(functools.partial(replay, graph, *args, **kwargs))

    for wrapper in (capture_begin, capture_end, counted_replay):
        leave_untraced(wrapper)
    replace(undo, kind, "capture_begin", capture_begin)
    replace(undo, kind, "capture_end", capture_end)
    replace(undo, kind, "replay", counted_replay)
