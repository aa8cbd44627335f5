"""Leads the calls of a function through a wrapper of ours, which is called an `around`.

    def around(original, /, *args, **kwargs):
        return original(*args, **kwargs)

    undo = detour_function(torch.save, around)

A function that is written in Python stays the same object. Only its code is swapped, for a line
that calls the detour. So it pickles and compares as before, and its calls are seen under every name
that it has. Any other function has no code to swap, and a stand-in takes its name.

While Dynamo traces a call, the detour leads straight to the original.
"""

import functools
import inspect
import pkgutil
import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch.compiler import is_dynamo_compiling

from .._torch.untraced import leave_untraced

Function = Callable[..., Any]
Undo = Callable[[], None]

_KEY = "_flopwatch_detour"  # The default value of this keyword brings the swapped code its detour.
_INHERITED = object()
_lock = threading.RLock()


class _Detour:
    """It is in place for as long as it has an `around`. The newest is the outermost."""

    def __init__(self, original: Function) -> None:
        self.original = self._route = original
        self._arounds: list[Function] = []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self.original(*args, **kwargs)
        return self._route(*args, **kwargs)

    def add(self, around: Function) -> None:
        self._arounds.append(around)
        self._route = functools.partial(around, self._route)

    def remove(self, around: Function) -> None:
        with _lock:
            self._arounds.remove(around)
            route = self.original
            for each in self._arounds:
                route = functools.partial(each, route)
            self._route = route
            if not self._arounds:
                self._take_out()

    def _take_out(self) -> None:
        raise NotImplementedError


@functools.lru_cache(maxsize=1024)
def _code_like(name: str, file: str, line: int, free_variables: tuple[str, ...]) -> CodeType:
    """A function's code must have as many free variables as its closure has cells.

    With the original's name and place, `inspect` finds the same source, and Dynamo the same rules.
    """
    names = ", ".join(free_variables)
    source = (
        f"def outer({names}):\n"
        f" def inner(*_args_, {_KEY}, **_kwargs_): {f'nonlocal {names}; ' if names else ''}"
        f"return {_KEY}(*_args_, **_kwargs_)\n"
        " return inner"
    )
    made: dict[str, Any] = {}
    exec(source, made)
    inner = made["outer"](*free_variables)
    inner.__code__ = inner.__code__.replace(co_name=name, co_filename=file, co_firstlineno=line)
    leave_untraced(inner)
    code: CodeType = inner.__code__
    return code


class _SwappedCode(_Detour):
    """Only the function holds it, so neither keeps the function's closure alive."""

    def __init__(self, function: FunctionType, is_brief: bool) -> None:
        code = function.__code__
        copy = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        if not is_brief:
            functools.update_wrapper(copy, function)
            del vars(copy)["__wrapped__"]
        super().__init__(copy)
        self.function = weakref.ref(function)
        self.code = _code_like(
            code.co_name, code.co_filename, code.co_firstlineno, code.co_freevars
        )
        # Either gives `inspect` the signature. The second serves all of it, but takes long to make.
        self._mark: tuple[str, object] = "__wrapped__", copy
        if not is_brief and "__wrapped__" not in vars(function):
            self._mark = "__signature__", inspect.signature(function)
        # In this order, a call on another thread works at every moment.
        vars(function).setdefault(*self._mark)
        copy.__kwdefaults__ = function.__kwdefaults__
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), _KEY: self}
        function.__code__ = self.code

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return self.original(*args, **kwargs)
        if function := self.function():
            self._take_defaults_of(function)
        return self._route(*args, **kwargs)

    def _take_defaults_of(self, function: FunctionType) -> None:
        """A script may have changed them."""
        if function.__defaults__ is not self.original.__defaults__:
            self.original.__defaults__ = function.__defaults__
        if (own := self.original.__kwdefaults__) and (newest := function.__kwdefaults__):
            for name in own:
                own[name] = newest.get(name, own[name])

    def _take_out(self) -> None:
        if (function := self.function()) is None:
            return
        if function.__code__ is self.code:  # Otherwise it has been reloaded.
            self._take_defaults_of(function)
            function.__code__ = self.original.__code__
            function.__kwdefaults__ = self.original.__kwdefaults__
        name, mark = self._mark
        if vars(function).get(name) is mark:
            del vars(function)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle takes a script's own functions along, and their copies need no flopwatch."""
        return functools.partial, (self.original,)


def _detour_in(function: FunctionType) -> _SwappedCode | None:
    """A copy of a function has its defaults too, and one that is reloaded may keep them."""
    detour = (function.__kwdefaults__ or {}).get(_KEY)
    is_own = isinstance(detour, _SwappedCode) and detour.function() is function
    return detour if detour and is_own and function.__code__ is detour.code else None


def _replace_in_modules(old: object, new: object) -> None:
    """Under whatever name a module has it."""
    for module in list(sys.modules.values()):
        # A lazy module must not be made to import anything.
        is_module = issubclass(type(module), ModuleType)
        variables = object.__getattribute__(module, "__dict__") if is_module else {}
        if id(old) in map(id, variables.values()):
            variables.update({name: new for name, each in variables.copy().items() if each is old})


class _StandIn(_Detour):
    def __init__(self, original: Function, address: str) -> None:
        functools.update_wrapper(self, original)
        super().__init__(original)
        self._address = address
        self._places: list[tuple[object, str, object]] = []  # Each with what was there.
        self._is_in_modules = False

    def take_name(self, holder: object, name: str) -> None:
        if getattr(holder, name) is not self:
            held = inspect.getattr_static(holder, name, None)
            is_method = hasattr(held, "__get__") and not isinstance(held, staticmethod)
            self._places.append((holder, name, vars(holder).get(name, _INHERITED)))
            is_static = isinstance(holder, type) and not is_method
            setattr(holder, name, staticmethod(self) if is_static else self)

    def take_names_in_modules(self) -> None:
        self._is_in_modules = True
        _replace_in_modules(self.original, self)

    def _take_out(self) -> None:
        """If somebody else has wrapped it meanwhile, theirs stays, and this passes the calls on."""
        while self._places:
            holder, name, held = self._places.pop()
            if getattr(holder, name, None) is self:
                delattr(holder, name) if held is _INHERITED else setattr(holder, name, held)
        if self._is_in_modules:
            self._is_in_modules = False
            _replace_in_modules(self, self.original)

    def __get__(self, instance: object, owner: object = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.original

    def __hash__(self) -> int:
        return hash(self.original)

    def __repr__(self) -> str:
        return repr(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._address,)


# By the original's id. One that the script still holds serves the next profiler too.
_stand_ins: weakref.WeakValueDictionary[int, _StandIn] = weakref.WeakValueDictionary()


def _remove(reference: weakref.ref[_SwappedCode], around: Function) -> None:
    if detour := reference():
        detour.remove(around)


def detour_function(function: FunctionType, around: Function, is_brief: bool = False) -> Undo:
    """One that `is_brief` is made for a single call. The result does not keep `function` alive."""
    with _lock:
        detour = _detour_in(function) or _SwappedCode(function, is_brief)
        detour.add(around)
        return functools.partial(_remove, weakref.ref(detour), around)


def detour_name(holder: Any, name: str, around: Function, in_all_modules: bool = False) -> Undo:
    """`holder` is a module or a class. Raises AttributeError if it has no such function."""
    found = getattr(holder, name)
    function = found.__func__ if isinstance(found, MethodType) else found
    is_inherited = isinstance(holder, type) and name not in vars(holder)
    if isinstance(function, FunctionType) and not is_inherited:
        return detour_function(function, around)
    if not callable(found):
        raise AttributeError(f"{name} is no function")
    is_class = isinstance(holder, type)
    place = f"{holder.__module__}:{holder.__qualname__}." if is_class else f"{holder.__name__}:"
    with _lock:
        original = original_of(found)
        stand_in = _stand_ins.get(id(original)) or _StandIn(original, place + name)
        _stand_ins[id(original)] = stand_in
        stand_in.take_name(holder, name)
        if in_all_modules:
            stand_in.take_names_in_modules()
        stand_in.add(around)
        return functools.partial(stand_in.remove, around)


def original_of(function: Function) -> Function:
    return function.original if isinstance(function, _StandIn) else function


def function_behind(called: object) -> FunctionType | None:
    """The Python function that a call of `called` runs first, if it is a plain one."""
    while isinstance(called, (functools.partial, MethodType)):
        called = called.func if isinstance(called, functools.partial) else called.__func__
    function = called if isinstance(called, FunctionType) else type(called).__call__
    suspends = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    if isinstance(function, FunctionType) and not function.__code__.co_flags & suspends:
        return function
    return None


leave_untraced(_Detour, _SwappedCode, _StandIn, _code_like.__wrapped__, _detour_in)
leave_untraced(_remove, detour_function, detour_name, original_of, function_behind)
