"""Judges each custom autograd Function once in forward and once in backward, whenever those come.

`Function.apply` is written in C and is often bound to a name early, so it cannot be wrapped. But it
makes a context for each call before it looks `forward` up, and backward is called on that context.
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import function

from .. import _core
from .._patching import replace
from .dynamo import leave_untraced
from .modes import unseen_by_modes
from .probe import give_up_after, probing

_WHAT = "custom autograd Functions"
_VERDICT = "_flopwatch_verdict"
_EIGHT_BIT_INTEGERS = (torch.uint8, torch.int8)


def _is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)


@dataclass
class _Verdict:
    """Whether each direction is opaque, or None while that is not known."""

    stamp: tuple[int, int]  # It holds for one judge and one set of rules.
    forward: bool | None
    backward: bool | None
    is_by_name: bool = False  # It may fall when the Function's arguments are seen.
    has_quantised_weights: bool = False
    is_waiting: bool = False  # For the call of `forward` that it is to be made from.

    def note_arguments(self, args: tuple[object, ...]) -> None:
        """Whatever its name, a Function may multiply a weight matrix with activations."""
        matrices = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.dim() > 1]
        weights = [each for each in matrices if _is_weight(each)]
        has_activations = any(
            each.is_floating_point() and not _is_weight(each) for each in matrices
        )
        self.has_quantised_weights |= any(each.dtype in _EIGHT_BIT_INTEGERS for each in weights)
        if self.is_by_name and weights and has_activations:
            self.forward = self.backward = None
        self.is_by_name = False


_numbers = itertools.count()


class _Judge:
    def __init__(self) -> None:
        self._number = next(_numbers)

    def verdict_on(self, kind: Any) -> _Verdict:
        """`kind` is the class of a Function's contexts."""
        verdict: _Verdict | None = vars(kind).get(_VERDICT)
        stamp = (self._number, _core.rules_version())
        if verdict is None or verdict.stamp != stamp:
            known = False if _core.is_harmless(kind._forward_cls.__name__) else None
            verdict = _Verdict(stamp, known, known, is_by_name=known is not None)
            setattr(kind, _VERDICT, verdict)
        return verdict

    def before_forward(self, kind: Any) -> None:
        verdict = self.verdict_on(kind)
        if verdict.forward:
            _core.note_uncounted(kind._forward_cls.__name__)
        elif (
            verdict.forward is None or verdict.is_by_name or _core.is_judging()
        ) and not verdict.is_waiting:
            self._judge_next_forward(kind._forward_cls, verdict)

    def _judge_next_forward(self, cls: Any, verdict: _Verdict) -> None:
        own, forward = vars(cls).get("forward"), cls.forward

        @functools.wraps(forward)
        def judged(*args: Any, **kwargs: Any) -> Any:
            if verdict.is_waiting:
                verdict.is_waiting = False
                setattr(cls, "forward", own) if own else delattr(cls, "forward")
            with probing(_WHAT), unseen_by_modes():
                verdict.note_arguments(args)
            run = functools.partial(forward, *args, **kwargs)
            result, is_opaque = _core.run_judged(run, args, True, verdict.has_quantised_weights)
            if verdict.forward is None:
                verdict.forward = is_opaque
            if verdict.forward:
                _core.note_uncounted(cls.__name__)
            return result

        leave_untraced(judged)
        verdict.is_waiting = True
        cls.forward = staticmethod(judged)

    def run_backward(self, apply: Callable[..., Any], context: Any, gradients: Any) -> Any:
        kind, verdict = type(context), None
        try:
            verdict = self.verdict_on(kind)
        except Exception as error:
            give_up_after(_WHAT, error)
        largest = _core.largest_in(gradients)
        if verdict and verdict.backward is None:
            run = functools.partial(apply, context, *gradients)
            result, verdict.backward = _core.run_judged(
                run, gradients, False, verdict.has_quantised_weights
            )
        else:
            result = apply(context, *gradients)
        if verdict and verdict.backward:
            _core.note_uncounted(kind.__name__)
        _core.note_function_ended(largest)
        return result


def judge_functions(undo: ExitStack) -> None:
    judge = _Judge()

    def initialise(context: object, /, *args: object, **kwargs: object) -> None:
        if not _core.is_in_real_step():
            return
        try:
            judge.before_forward(type(context))
        except Exception as error:
            give_up_after(_WHAT, error)

    def watch_backward(base: type, name: str) -> None:
        apply = getattr(base, name)

        @functools.wraps(apply)
        def watched(context: object, /, *gradients: object) -> object:
            if not _core.is_in_real_step():
                return apply(context, *gradients)
            return judge.run_backward(apply, context, gradients)

        leave_untraced(watched)
        replace(undo, base, name, watched)

    with probing(_WHAT):
        base: type = function.BackwardCFunction
        leave_untraced(initialise)
        for _, method in inspect.getmembers(_Judge, inspect.isfunction):
            leave_untraced(method)
        setattr(base, "__init__", initialise)  # noqa: B010  To mypy, a method cannot be assigned.
        undo.callback(delattr, base, "__init__")
        watch_backward(base, "apply")
        if hasattr(base, "apply_boxed"):
            watch_backward(base, "apply_boxed")
