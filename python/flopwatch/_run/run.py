"""One run of a script: its training, or its inference before there is an optimizer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import _core, _profiler
from .._exporters.exports import Exports, exporters_from
from .._options import options_from
from .._torch.formulas import adopt_new_formulas
from .._torch.probe import quote
from .models import FoundModels


class Batch(NamedTuple):
    tensor_id: int
    tokens: int
    samples: int | None


def batch_in(kwargs: Mapping[str, object] | None) -> Batch | None:
    if not kwargs:
        return None
    ids = kwargs.get("input_ids")
    if not isinstance(ids, torch.Tensor) or ids.dim() != 2 or ids.is_nested:
        return None
    # With positions, a row may pack several samples.
    return Batch(id(ids), ids.numel(), len(ids) if kwargs.get("position_ids") is None else None)


class Run:
    def __init__(self, options: dict[str, Any], is_training: bool) -> None:
        mode = _core.Mode.follow_training if is_training else _core.Mode.follow_inference
        self.is_training = is_training
        self.session = _profiler.new_session(options_from(options), mode)
        try:
            self._exports = Exports(exporters_from(options))
        except ImportError as error:
            self._exports = Exports(())
            self.session.warn("export_failed", "nothing is exported", quote(error))
        self._exports.follow(self.session)
        self.follower = _core.CallFollower(self.session)
        self.models = FoundModels(self.session)
        self._called: set[str] = set()  # The models of the open step.
        self._batches: dict[str, list[Batch]] = {}  # By the model that read them.

    def note_call(self, module: nn.Module, is_first: bool) -> bool:
        """Returns whether it wants the result. Of a graph's modules, the first makes its call."""
        name = self.models.name_of_model(module)
        if not name:
            return False
        self._called.add(name)
        return is_first and self.follower.note_call(module) and self.models.is_whole(name, module)

    def note_result(
        self, module: nn.Module, batch: Batch | None, failed: bool, may_have_backward: bool
    ) -> None:
        if batch and (may_have_backward or not self.is_training):
            self._batches.setdefault(self.models.name_of_model(module), []).append(batch)
            if not self.is_training:
                self._record_batches()
        if not may_have_backward:
            self.follower.note_result(module, failed)

    def _record_batches(self) -> None:
        """Of models that read different tensors, nobody knows whether those hold the same text."""
        batches, *others = self._batches.values() or [[]]
        self._batches = {}
        for batch in batches if all(other == batches for other in others) else ():
            self.session.add_tokens(batch.tokens)
            if batch.samples is not None:
                self.session.add_samples(batch.samples)

    def weights_in_use(self) -> set[int]:
        return self.models.weights_of(self._called)

    def end_step(self) -> None:
        self._called.clear()
        self._record_batches()
        self.session.end_step(False)
        adopt_new_formulas()

    def close(self, is_last: bool = True) -> None:
        self.follower.finish(False)
        self.session.close()
        self._exports.close(is_last)
