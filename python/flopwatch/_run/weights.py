"""Whose weights an optimizer holds, and what becomes of the gradients that a backward leaves."""

import weakref
from collections import deque
from typing import NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from .. import _core
from .._torch.modules import own_parameters, walk

Modules = list[weakref.ref[nn.Module]]


def _size_of(weight: torch.Tensor) -> int:
    return 0 if nn.parameter.is_lazy(weight) else weight.numel()


class _Held(NamedTuple):
    models: Modules  # One module of each.
    is_whole: bool  # Otherwise some of its weights may be of a model that has yet to run.
    found_models: int


class Weights:
    """It knows weights by their ids, since even a weak reference stops `swap_tensors`."""

    def __init__(self, session: _core.Session) -> None:
        self._session = session
        self._owners: dict[int, weakref.ref[nn.Module]] = {}
        self._held = WeakIdKeyDictionary()  # By optimizer.
        self._found_models = 0
        # An optimizer's master copies of weights that it lacks are no further parameters.
        self._without_optimizer: dict[int, int] = {}
        self._without_model: dict[int, int] = {}
        self._excess = 0

    def note_model(self, model: nn.Module) -> None:
        self._found_models += 1
        for module in walk(model):
            for weight in own_parameters(module):
                key = id(weight)
                self._excess += self._without_optimizer.pop(key, 0)
                if key in self._without_model:
                    self._excess -= self._without_model.pop(key)
                elif weight.requires_grad:
                    self._without_optimizer[key] = _size_of(weight)
                    self._excess -= _size_of(weight)
                self._owners[key] = weakref.ref(module)

    def models_in(self, optimizer: Optimizer) -> Modules:
        held: _Held | None = self._held.get(optimizer)
        if not held or not (held.is_whole or held.found_models == self._found_models):
            held = self._held[optimizer] = self._look_into(optimizer)
            self._session.set_other_parameters(max(self._excess, 0))
        return held.models

    def _look_into(self, optimizer: Optimizer) -> _Held:
        models, is_whole = {}, True
        for weight in (each for group in optimizer.param_groups for each in group["params"]):
            key = id(weight)
            reference = self._owners.get(key)
            if reference and (owner := reference()) is not None:
                self._excess += self._without_optimizer.pop(key, 0)
                if weight.requires_grad:
                    models[self._session.model_of(owner)] = reference
                continue
            is_whole = False
            trains = isinstance(weight, nn.Parameter) and weight.requires_grad
            if trains and key not in self._without_model:
                self._without_model[key] = _size_of(weight)
                self._excess += _size_of(weight)
        return _Held(list(models.values()), is_whole, self._found_models)


class Change(NamedTuple):
    layer: nn.Module
    is_gone: bool


class GradientWatch:
    """Looks at a few weights of the models that a backward may be for."""

    _WATCHED = 4  # So many models, and layers at each end of one, as some may be unused.

    def __init__(self) -> None:
        self._layers = WeakIdKeyDictionary()  # By model.
        self._models: deque[weakref.ref[nn.Module]] = deque(maxlen=self._WATCHED)
        self._left: tuple[weakref.ref[nn.Module], int] | None = None

    def note_pass(self, model: nn.Module) -> None:
        if not (self._models and self._models[0]() is model):
            self._models.appendleft(weakref.ref(model))

    def note_backward(self) -> bool:
        """Returns whether it has left no gradients, as when it makes the update itself."""
        layers = [layer for model in self._models for layer in self._layers_of(model())]
        self._models.clear()
        for layer in layers:
            if (version := _version_of_gradient(layer())) is not None:
                self._left = layer, version
                return False
        return bool(layers)

    def _layers_of(self, model: nn.Module | None) -> Modules:
        if model is None:
            return []
        if model not in self._layers:
            trained = [weakref.ref(each) for each in walk(model) if _trained_in(each)]
            self._layers[model] = trained[: self._WATCHED] + trained[-self._WATCHED :]
        layers: Modules = self._layers[model]
        return layers

    def note_update(self) -> None:
        self._left = None

    def take_change(self) -> Change | None:
        """Of a gradient since its backward."""
        if not self._left or (layer := self._left[0]()) is None:
            return None
        version = _version_of_gradient(layer)
        if version == self._left[1]:
            return None
        self._left = None
        return Change(layer, is_gone=version is None)


def _trained_in(layer: nn.Module) -> list[torch.Tensor]:
    return [weight for weight in own_parameters(layer) if weight.requires_grad and weight.is_leaf]


def _version_of_gradient(layer: nn.Module | None) -> int | None:
    weights = [] if layer is None else _trained_in(layer)
    return next((weight.grad._version for weight in weights if weight.grad is not None), None)
