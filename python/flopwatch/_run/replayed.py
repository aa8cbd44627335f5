"""The launch of a CUDA graph calls the models that it holds, and makes the updates in it."""

import weakref
from collections.abc import Callable

import torch
from torch import nn
from torch.optim import Optimizer

from .. import _core
from .._cuda_graphs import Capture


class Replayed:
    """Keeps what a capture has seen, and tells the listeners of it around each replay.

    It holds no model and no optimizer, as those may hold the graph.
    """

    def __init__(
        self,
        capture: Capture,
        on_call: Callable[[nn.Module, bool], object],
        on_result: Callable[..., object],
        on_backward: Callable[[], object],
        on_step: Callable[[Optimizer], object],
    ) -> None:
        self._on_call, self._on_result, self._on_step = on_call, on_result, on_step
        self._calls: list[weakref.ref[nn.Module]] = []
        self._results: list[tuple[object, ...]] = []
        self._steps: list[weakref.ref[Optimizer]] = []
        self._on_backward = on_backward
        self._has_gradients = self._has_backward = False
        capture.before_replay.append(self._before)
        capture.after_replay.append(self._after)

    def note_call(self, module: nn.Module) -> None:
        self._calls.append(weakref.ref(module))
        self._has_gradients |= torch.is_grad_enabled()

    def note_result(self, *result: object) -> None:
        self._results.append(result)

    def note_backward(self) -> None:
        self._has_backward = True

    def note_step(self, optimizer: Optimizer) -> None:
        self._steps.append(weakref.ref(optimizer))

    def _before(self) -> None:
        # A model that launches the graph in its own `forward` has made the call already.
        if not _core.is_outer_call():
            return
        # All the work comes at once, so the first model makes the call for the others.
        with torch.set_grad_enabled(self._has_gradients):
            for place, reference in enumerate(self._calls):
                if (module := reference()) is not None:
                    self._on_call(module, place == 0)

    def _after(self) -> None:
        for result in self._results if _core.is_outer_call() else ():
            self._on_result(*result)
        if self._has_backward and not _core.is_in_backward():
            self._on_backward()
        for stepped in self._steps:
            if (optimizer := stepped()) is not None:
                self._on_step(optimizer)
