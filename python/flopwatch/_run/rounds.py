"""Tells when every optimizer of a script has had its turn."""

from collections.abc import Callable

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

# An optimizer that lets the others step this often is no longer waited for.
_MAX_REPEATS = 16


def _weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class Rounds:
    def __init__(self, weights_in_use: Callable[[], set[int]]) -> None:
        self._weights_in_use = weights_in_use
        # True if it takes part, False if it has dropped out, None if it has yet to step.
        self._takes_part = WeakIdKeyDictionary()
        self._stepped: set[int] = set()
        self._repeats = 0

    def note_made(self, optimizer: Optimizer) -> None:
        self._takes_part.setdefault(optimizer, None)

    def note_step(self, optimizer: Optimizer) -> bool:
        """Returns whether that has ended the round."""
        self._takes_part[optimizer] = True
        self._repeats += id(optimizer) in self._stepped
        self._stepped.add(id(optimizer))
        awaited = (other for other in list(self._takes_part) if self._is_awaited(other, optimizer))
        if self._repeats < _MAX_REPEATS and any(True for _ in awaited):
            return False
        for other in awaited:
            self._takes_part[other] = False
        self._stepped.clear()
        self._repeats = 0
        return True

    def _is_awaited(self, other: Optimizer, stepping: Optimizer) -> bool:
        takes_part = self._takes_part[other]
        if id(other) in self._stepped or takes_part is False:
            return False
        weights = _weights_of(other)
        if list(map(id, weights)) == list(map(id, _weights_of(stepping))):
            return False  # One has replaced the other, or wraps it.
        return takes_part or not self._weights_in_use().isdisjoint(
            id(w) for w in weights if w.requires_grad
        )
