"""What the callbacks share: a profiler whose steps begin and end in separate calls."""

import copy
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from .. import _core
from .._batches import read_batches_for
from .._exporters.exports import exporters_from
from .._figures import figures_of
from .._options import options_from
from .._profiler import Options, Profiler, while_sessions_are_open

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A framework need not tell its callbacks of an exception, which leaves their step open.
_in_step: "weakref.WeakSet[ProfiledLoop]" = weakref.WeakSet()


def _fail_abandoned_steps(options: object) -> AbstractContextManager[None]:
    for loop in list(_in_step):
        loop.end_step(failed=True)
    return nullcontext()


while_sessions_are_open.append(_fail_abandoned_steps)


class ProfiledLoop:
    def __init__(self, models: object, options: dict[str, Any]) -> None:
        # A wrong name shows now, and not when training starts.
        options_from(options)
        exporters_from(options)
        self._models = models
        self._options = options
        self._is_training = False
        self._is_evaluating = False
        self._is_inert = False
        self._batches: _core.BatchReader | None = None
        self.profiler: Profiler | None = None

    def __getstate__(self) -> dict[str, object]:
        """A copy from before training works, as in the processes that a trainer spawns.

        One from during training does nothing, since the original has the step and the folder.
        """
        state = vars(self) | {"profiler": copy.copy(self.profiler), "_batches": None}
        return state | {"_models": None, "_is_inert": True} if self._is_training else state

    def start(self, model: object) -> None:
        if self._is_inert:
            return
        for loop in (self, *_in_step):  # Another attempt may have had the same folder.
            loop.close()
        self.profiler = Profiler(model if self._models is None else self._models, **self._options)
        self._batches = read_batches_for(self.profiler._session)
        self._is_training = True

    def begin_step(self) -> None:
        self.evaluate(False)
        if self.profiler and self._is_training and self not in _in_step:
            self.profiler._session.begin_step()
            _in_step.add(self)

    def end_step(self, failed: bool = False) -> None:
        _in_step.discard(self)
        if self.profiler:
            self.profiler._session.end_step(failed)

    def drop_step(self) -> None:
        """For one that its framework has left before the optimizer's turn."""
        _in_step.discard(self)
        if self.profiler:
            self.profiler._session.drop_step()

    def evaluate(self, is_evaluating: bool) -> None:
        if self.profiler and self._is_training and is_evaluating != self._is_evaluating:
            self._is_evaluating = is_evaluating
            session = self.profiler._session
            (session.begin_activity if is_evaluating else session.end_activity)("eval")

    def close(self) -> None:
        """A step that is still open has failed."""
        _in_step.discard(self)
        self._is_training = self._is_evaluating = False
        if self._batches:
            self._batches.close()
        if self.profiler:
            self.profiler.close()

    def figures(self) -> dict[str, float]:
        """Of the newest step that is finished, if it is a steady one."""
        step = self.profiler.last_step() if self.profiler else None
        return figures_of(step) if step else {}


class LoopCallback:
    """`models` and `options` are the profiler's. By default it takes the framework's model."""

    def __init__(self, models: object = None, **options: "Unpack[Options]") -> None:
        self._loop = ProfiledLoop(models, dict(options))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_loop": copy.copy(self._loop)}

    @property
    def profiler(self) -> Profiler | None:
        """That of the last training, once it has begun."""
        return self._loop.profiler
