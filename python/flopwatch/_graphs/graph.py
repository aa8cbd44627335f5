"""A compiled graph as it runs."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch._dynamo.eval_frame import innermost_fn

from .. import _core
from .places import Bound
from .program import Obstacle, Program
from .replay import Replayer

MAX_SHAPES = 128

# Each is told of the modules in a graph before it runs, as their calls cannot be seen.
outer_call_watchers: list[Callable[[torch.nn.Module], None]] = []


def reason_of(error: Exception) -> str:
    text = str(error).partition("\n")[0]
    return text if isinstance(error, Obstacle) else f"{type(error).__name__}: {text}"


def _replay(program: Program, replay: Callable[..., _core.Replay], *args: object) -> _core.Replay:
    try:
        return replay(*args)
    except Exception as error:
        program.obstacle = reason_of(error)  # Other shapes would fare no better.
        raise


class Graph:
    def __init__(self, program: Program) -> None:
        self._program = program
        places = {place: index for index, place in enumerate(program.places.walk())}
        self._places = [(places[p.parent] if p.parent else None, p.calls) for p in places]
        self._replayer: Replayer | None = None
        self._calls: dict[object, _core.GraphCall] = {}

    def around(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """What Dynamo's code is to call in place of `compiled`."""
        compiled = innermost_fn(compiled)  # Without its own `disable`.

        def run(*args: Any) -> Any:
            if not (outer_call_watchers or _core.is_countable()):
                return compiled(*args)
            modules = self._modules_in(sys._getframe(2))
            if outer_call_watchers:
                self._announce(modules)  # That may open a step.
            if not _core.is_countable():
                return compiled(*args)
            return _core.run_graph(self._call_for(args), modules, compiled, args)

        counted: Callable[..., Any] = torch._dynamo.disable(run)
        return counted

    def _modules_in(self, frame: FrameType) -> Bound:
        try:
            return self._program.places.modules_in(frame)
        except Exception as error:
            self._give_up(error)
            return [None] * len(self._places)

    def _announce(self, modules: Bound) -> None:
        is_inside: list[bool] = []
        for (parent, _), reference in zip(self._places, modules, strict=True):
            is_below_one = parent is not None and is_inside[parent]
            module = reference() if reference else None
            if module is not None and not is_below_one:
                for watcher in outer_call_watchers:
                    watcher(module)
            is_inside.append(is_below_one or module is not None)

    def _call_for(self, args: Any) -> _core.GraphCall:
        try:
            shapes = tuple(
                [getattr(args[i], "shape", args[i]) for i in self._program.varying_inputs]
            )
            return self._calls.get(shapes) or self._new_call(shapes, args)
        except Exception as error:
            return self._observed(self._give_up(error))

    def _give_up(self, error: Exception) -> str:
        self._program.obstacle = reason_of(error)
        self._program.varying_inputs.clear()
        self._calls.pop((), None)
        return self._program.obstacle

    def _new_call(self, shapes: object, args: Any) -> _core.GraphCall:
        program = self._program
        if program.obstacle:
            return self._observed(program.obstacle)
        if len(self._calls) >= MAX_SHAPES:
            return self._observed(f"it has met over {MAX_SHAPES} different input shapes")
        self._replayer = self._replayer or Replayer(program, args)
        replay = functools.partial(self._replayer.replay, self._replayer.inputs_like(args))
        call = self._calls[shapes] = _core.GraphCall(
            self._places, program.may_recompute, functools.partial(_replay, program, replay)
        )
        return call

    def _observed(self, obstacle: str) -> _core.GraphCall:
        if obstacle not in self._calls:
            self._calls[obstacle] = _core.GraphCall(self._places, obstacle)
        return self._calls[obstacle]
