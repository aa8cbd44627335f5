"""Rules for functions that launch products outside the dispatcher: the user's, and the libraries'.

From Python 3.12 on, sys.monitoring reports the calls of a Python function, and before that a detour
does. A function of an extension gets a stand-in in every module that has it.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from _flopwatch_shared.imports import after_import

from . import _core, _monitoring
from ._entries import Entry, Op
from ._frames import locals_of
from ._libraries import ENTRIES
from ._patches.detour import detour_function, detour_name, function_behind, original_of
from ._torch.dynamo import compiled_copies_of, watch_compiled_copies
from ._torch.probe import probing
from ._torch.untraced import leave_untraced
from ._work import Work, as_work

Function = Callable[..., Any]


class Arguments(NamedTuple):
    in_order: tuple[Any, ...]
    by_name: dict[str, Any]


class _Rule:
    def __init__(
        self,
        function: Function,
        home: tuple[object, str] | None,
        count: Callable[[Arguments, Any], Work | Op | None],
        parameters: tuple[str, ...] = (),
    ) -> None:
        """`home` is the module or class that has `function`, and its name there."""
        self.function, self.home, self.count = function, home, count
        self.name: str = home[1] if home else function.__name__
        self._leading = parameters
        # A decorator's own code is shared by every function that it has wrapped.
        inner = inspect.unwrap(function)
        self.inner = inner if isinstance(inner, FunctionType) else None
        self._signature = inspect.signature(inner) if self.inner else None

    def _spread(self, values: Mapping[str, Any]) -> Arguments:
        in_order: list[Any] = []
        by_name: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items() if self._signature else ():
            if parameter.kind == parameter.VAR_POSITIONAL:
                in_order += values[name]
            elif parameter.kind == parameter.VAR_KEYWORD:
                in_order += values[name].values()
                by_name |= values[name]
            else:
                in_order.append(values[name])
                by_name[name] = values[name]
        return Arguments(tuple(in_order), by_name)

    def arguments_in(self, frame: FrameType) -> Arguments | None:
        """None if the frame is that of another closure with the same code."""
        variables = locals_of(frame)
        cells = self.inner.__closure__ if self.inner else None
        for name, cell in zip(frame.f_code.co_freevars, cells or (), strict=True):
            if name in variables and variables[name] is not cell.cell_contents:
                return None
        return self._spread(variables)

    def arguments_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if not self._signature:
            by_name = dict(zip(self._leading, args, strict=False), **kwargs)
            return Arguments((*args, *kwargs.values()), by_name)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self._spread(bound.arguments)

    def run(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not _core.is_countable():
            return function(*args, **kwargs)
        return _core.run_ruled(
            self.name,
            (args, kwargs),
            False,
            functools.partial(function, *args, **kwargs),
            lambda result: self.count(self.arguments_of(args, kwargs), result),
        )


leave_untraced(_Rule.run)
_users_rules: dict[Function, _Rule] = {}


class _Binder:
    """Makes the rules heard, for as long as a profiler is open."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        # By id, since the code of two functions may compare equal.
        self._by_code: dict[int, dict[FunctionType, _Rule]] = {}

    def bind(self, rule: _Rule) -> None:
        if rule.inner and _monitoring.is_on():
            code = rule.inner.__code__
            self._by_code.setdefault(id(code), {})[rule.inner] = rule
            _monitoring.monitor(code)
            for copy in compiled_copies_of(code):
                self.note_copy(code, copy)
        elif rule.inner:
            self._undo.callback(detour_function(rule.inner, rule.run))
        elif rule.home:
            self._undo.callback(detour_name(*rule.home, rule.run, in_all_modules=True))

    def note_copy(self, code: CodeType, copy: CodeType) -> None:
        """Dynamo runs code of its own making in place of a frame that it has compiled."""
        if rules := self._by_code.get(id(code)):
            self._by_code[id(copy)] = rules
            _monitoring.monitor(copy)

    def bind_library(self, entries: list[Entry], module: ModuleType) -> None:
        with probing(module.__name__):
            for entry in entries:
                # The versions of a library differ in their functions.
                home = _home_of(module, entry.function)
                if home and (function := original_of(getattr(*home))) not in _users_rules:
                    count = functools.partial(_count_entry, entry)
                    self.bind(_Rule(function, home, count, entry.parameters))

    def find(self, frame: FrameType) -> tuple[str, object, Callable[[Any], object]] | None:
        for rule in self._by_code.get(id(frame.f_code), {}).values():
            if arguments := rule.arguments_in(frame):
                return rule.name, arguments.in_order, functools.partial(rule.count, arguments)
        return None


def _home_of(module: object, path: str) -> tuple[object, str] | None:
    *above, name = path.split(".")
    with suppress(AttributeError):
        home = functools.reduce(getattr, above, module)
        if callable(getattr(home, name)):
            return home, name
    return None


def _count_entry(entry: Entry, arguments: Arguments, result: object) -> Work | Op | None:
    try:
        counted = entry.rule(arguments.by_name)
    except NotImplementedError:
        return None
    return (
        Op(counted.name, dict(counted.arguments)) if isinstance(counted, Op) else as_work(counted)
    )


_binders: list[_Binder] = []


def register(function: Function, rule: Callable[[tuple[Any, ...], tuple[Any, ...]], Work]) -> None:
    function = original_of(function)
    if inspect.ismethod(function):
        function = function.__func__
    name = getattr(function, "__name__", repr(function))
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    path = function.__qualname__ if isinstance(function, FunctionType) else name
    home = _home_of(module, path) if module else None
    if home and original_of(getattr(*home)) is not function:
        home = None
    inner = inspect.unwrap(function)
    is_in_python = isinstance(inner, FunctionType)
    if not inspect.isroutine(inner) or (is_in_python and not function_behind(inner)):
        raise TypeError(
            f"flopwatch: {name} is no plain function; a module takes register_module_rule, and an "
            'op is named like "mylib::op"'
        )
    if not home and not is_in_python:
        raise ValueError(
            f"flopwatch: {name} must be wrapped in its module, and no module has it by that name; "
            "call add_flops beside it instead"
        )

    def count(arguments: Arguments, result: Any) -> Work:
        return rule(arguments.in_order, result if isinstance(result, tuple) else (result,))

    _users_rules[function] = _Rule(function, home, count)
    _core.note_new_rule()
    for binder in _binders:
        binder.bind(_users_rules[function])


def count_functions(undo: ExitStack) -> None:
    binder = _Binder(undo)
    _binders.append(binder)
    undo.callback(_binders.remove, binder)
    _core.find_rules_of_frames_with(binder.find)
    for rule in _users_rules.values():
        binder.bind(rule)
    by_module: dict[str, list[Entry]] = {}
    for entry in ENTRIES:
        by_module.setdefault(entry.module, []).append(entry)
    for module, entries in by_module.items():
        undo.callback(after_import(module, functools.partial(binder.bind_library, entries)))


def watch_compiled_functions(undo: ExitStack) -> None:
    for binder in _binders:
        watch_compiled_copies(undo, binder.note_copy)
