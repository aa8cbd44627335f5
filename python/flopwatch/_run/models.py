"""Attaches a script's models as they run, and again when they have changed."""

import itertools
import weakref

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from .. import _core
from .._modules import describe
from .._torch.modules import children_of, own_parameters, unwrap, walk
from .variables import is_in_constructor, model_around, name_of, weighted_in
from .weights import Weights


class FoundModels:
    def __init__(self, session: _core.Session) -> None:
        self._session = session
        self.weights = Weights(session)
        self._by_name: dict[str, weakref.ref[nn.Module]] = {}
        self._names = WeakIdKeyDictionary()  # Of each module's model, or "" if it has none.
        self._changed: set[str] = set()
        # A script may keep thousands of copies, whose names differ only by their numbers.
        self._taken_up_to: dict[str, int] = {}
        self._have_died: list[object] = []

    def note_child(self, parent: nn.Module, name: str, child: nn.Module | None) -> None:
        """Before `child` is put into `parent`, as an adapter or a new head is."""
        if model := self._names.get(parent):
            old = dict(children_of(parent).items()).get(name)
            if old is not child and any(
                each is not None and weighted_in(each) for each in (old, child)
            ):
                self._changed.add(model)

    def name_of_model(self, module: nn.Module) -> str:
        """Attaches the model that `module` is, or is a piece of. Gives "" if there is none."""
        while self._changed:
            name = self._changed.pop()
            if (model := self._by_name[name]()) is not None:
                self._attach(name, model)
        if module not in self._names and self._has_new_weights(module):
            if is_in_constructor():
                return ""
            model = model_around(module)
            self._attach(self._free_name(name_of(model)), model)
        return str(self._names.setdefault(module, ""))

    def named(self, name: str) -> nn.Module | None:
        return self._by_name[name]()

    def is_whole(self, name: str, module: nn.Module) -> bool:
        """Whether it is the model, or one of its wrappers, and no piece of it."""
        model = self.named(name)
        return model is module or (
            model is not None and any(each is module for each in unwrap(model))
        )

    def _has_new_weights(self, module: nn.Module) -> bool:
        """Losses and transforms have none, and neither has a wrapper or slice of a known model."""
        return any(own_parameters(each) and not self._names.get(each) for each in walk(module))

    def _free_name(self, name: str) -> str:
        """A model that is loaded anew takes over the rows of the one that has died."""
        if self._have_died:
            self._have_died.clear()
            self._taken_up_to.clear()
        for n in itertools.count(self._taken_up_to.get(name, 0) + 1):
            candidate = name if n == 1 else f"{name}_{n}"
            holder = self._by_name.get(candidate)
            if candidate != "optimizer" and (holder is None or holder() is None):
                break
            self._taken_up_to[name] = n
        return candidate

    def _attach(self, name: str, model: nn.Module) -> None:
        _core.enter_activity(_core.Activity.profiler)
        try:
            if not self._session.attach_found(describe({name: model})[0]):
                return
            self._by_name[name] = weakref.ref(model, self._have_died.append)
            self.weights.note_model(model)
            for module in walk(model):
                self._names[module] = self._names.get(module) or name
        finally:
            _core.exit_activity(_core.Activity.profiler)
