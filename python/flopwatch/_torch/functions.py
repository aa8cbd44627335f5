"""Judges a custom autograd Function once for each kind of arguments, in forward and in backward.

`Function.apply` is written in C and is often bound to a name early, so it cannot be wrapped. But it
makes a context for each call before it looks `forward` up, and backward is called on that context.
"""

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .. import _core
from .._patches.detour import Undo, detour_function, detour_name, function_behind
from .modes import unseen_by_modes
from .probe import give_up_after
from .untraced import leave_untraced

_WHAT = "custom autograd Functions"
_MOST_KINDS = 256
# The Functions of these packages get their backward from a trace of their forward.
_TRACERS = ("torch._higher_order_ops.", "torch._functorch._aot_autograd.")
_EIGHT_BIT_INTEGERS = (torch.uint8, torch.int8)


def _is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)


@dataclass
class _Verdict:
    """Whether each direction is opaque, or None while that is not known."""

    forward: bool | None
    backward: bool | None
    has_quantised_weights: bool


def _first_verdict(name: str, args: tuple[object, ...]) -> _Verdict:
    """Whatever its name, a Function may multiply a weight matrix with activations."""
    matrices = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.dim() > 1]
    weights = [each for each in matrices if _is_weight(each)]
    has_activations = any(each.is_floating_point() and not _is_weight(each) for each in matrices)
    known = False if _core.is_harmless(name) and not (weights and has_activations) else None
    return _Verdict(known, known, any(each.dtype in _EIGHT_BIT_INTEGERS for each in weights))


@dataclass
class _Case:
    """What is known of one Function. It must not refer to that, which would then never die."""

    name: str
    rules_version: int
    verdicts: dict[int, _Verdict] = field(default_factory=dict)

    def verdict_for(self, args: tuple[object, ...]) -> _Verdict:
        kind = _core.kind_of_arguments(args)
        if kind not in self.verdicts and len(self.verdicts) >= _MOST_KINDS:
            kind = 0  # Each call has a new string, perhaps. Those share one verdict.
        if kind not in self.verdicts:
            with unseen_by_modes():
                self.verdicts[kind] = _first_verdict(self.name, args)
        return self.verdicts[kind]


_cases: WeakKeyDictionary[type, _Case] = WeakKeyDictionary()  # By the class of the contexts.
_verdicts: WeakKeyDictionary[object, _Verdict] = WeakKeyDictionary()  # By context.
# By thread: the context of the call that is about to begin, and what frees its `forward`.
_awaited: dict[int, tuple[object, Undo]] = {}


def _case_of(context: Any) -> _Case:
    case = _cases.get(type(context))
    if case is None or case.rules_version != _core.rules_version():
        case = _cases[type(context)] = _Case(context._forward_cls.__name__, _core.rules_version())
    return case


def _take_awaited(thread: int) -> object:
    context, undo = _awaited.pop(thread, (None, None))
    if undo:
        undo()
    return context


def forget_verdicts_with(undo: ExitStack) -> None:
    def forget() -> None:
        for thread in list(_awaited):
            _take_awaited(thread)
        _cases.clear()
        _verdicts.clear()

    undo.callback(forget)


def await_forward(
    initialise: Callable[..., None], context: Any, /, *args: object, **kwargs: object
) -> None:
    initialise(context, *args, **kwargs)
    if not _core.is_in_real_step():
        return
    try:
        thread, kind = threading.get_ident(), context._forward_cls
        _take_awaited(thread)  # An error may have kept the last call from beginning.
        if function := function_behind(kind.forward):
            _awaited[thread] = context, detour_function(function, _judge_forward, is_brief=True)
        else:
            _awaited[thread] = context, detour_name(kind, "forward", _judge_forward)
    except Exception as error:
        give_up_after(_WHAT, error)


def _judge_forward(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    context, verdict = _take_awaited(threading.get_ident()), None
    try:
        if context is not None:
            case = _case_of(context)
            verdict = _verdicts[context] = case.verdict_for(args)
    except Exception as error:
        give_up_after(_WHAT, error)
    if verdict and (verdict.forward is None or _core.is_judging()):
        run = functools.partial(forward, *args, **kwargs)
        result, is_opaque = _core.run_judged(run, args, True, verdict.has_quantised_weights)
        if verdict.forward is None:
            verdict.forward = is_opaque
    else:
        result = forward(*args, **kwargs)
    if verdict and verdict.forward:
        _core.note_uncounted(case.name)
    return result


def judge_backward(apply: Callable[..., Any], context: Any, /, *gradients: object) -> Any:
    if not _core.is_in_real_step():
        return apply(context, *gradients)
    verdict, is_traced = None, False
    try:
        is_traced = context._forward_cls.__module__.startswith(_TRACERS)
        # The forward may have run before the step.
        verdict = _verdicts.get(context) or _case_of(context).verdict_for(())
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
        _core.note_uncounted(type(context).__name__)
    _core.note_function_ended(largest, is_traced)
    return result


leave_untraced(_Case, _Verdict, _case_of, _take_awaited, _judge_forward, _first_verdict, _is_weight)
