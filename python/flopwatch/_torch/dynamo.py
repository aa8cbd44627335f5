"""All that flopwatch puts into Dynamo. None of it is traced, so no graph or guard changes.

It goes in at import: a back end need not keep its graph, and a profiler may be attached later.
Each wrapper takes any arguments, and calls the original whatever becomes of its own part.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType
from typing import Any, Protocol

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from .. import _core
from .module_hooks import module_hooks
from .probe import give_up, probing

_WHAT = "compiled code"
_GRAPH_PREFIX = "__compiled_fn"  # Of the global variables that hold compiled graphs.

Compiled = Callable[..., Any]

# Each is given a key for a compiled function as that is called. Its result runs after the call.
call_watchers: list[Callable[[object], Callable[[], None]]] = []


class Follower(Protocol):
    def read(self, module: fx.GraphModule, code: CodeType) -> Callable[[Compiled], Compiled]:
        """Sees a graph before its back end does. The result wraps what the back end returns."""

    def missed(self, compiled: Compiled, reason: str) -> Compiled:
        """Wraps a graph that `read` has not seen."""


def _is_for_an_eager_op(code: CodeType) -> bool:
    """Flex attention, torch.cond and their like use Dynamo even when called eagerly."""
    is_flex = code.co_name == "_flex_attention_hop_wrapper"
    return is_flex or "/torch/_higher_order_ops/" in code.co_filename


def _without_disable(compiled: Compiled) -> Compiled:
    """Our wrapper disables Dynamo already, and doing so twice would cost time in each call."""
    with suppress(ImportError):
        from torch._dynamo.eval_frame import innermost_fn

        return innermost_fn(compiled)
    return compiled


def leave_untraced(function: Callable[..., object]) -> None:
    """Dynamo may inline it, but makes no frame of its own of it."""
    with suppress(ImportError):
        from torch._dynamo.eval_frame import skip_code

        skip_code(function.__code__)


def compiled_copies_of(code: CodeType) -> list[CodeType]:
    with probing(_WHAT):
        from torch._dynamo.eval_frame import _debug_get_cache_entry_list

        return [entry.code for entry in _debug_get_cache_entry_list(code)]
    return []


def watch_compiled_copies(undo: ExitStack, note: Callable[[CodeType, CodeType], None]) -> None:
    """`note` is given a frame's code, and the code that Dynamo has made to run in its place."""
    with probing(_WHAT):
        from torch._dynamo.convert_frame import register_bytecode_hook

        hook = register_bytecode_hook(lambda code, new_code: note(code, new_code))
        undo.callback(hook.remove)


def _watch_call(key: object) -> Callable[[], None]:
    endings = [module_hooks.hide(), *(watcher(key) for watcher in call_watchers)]

    def end_call() -> None:
        for ending in endings:
            ending()

    return end_call


class _Wrappers:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._read = WeakIdKeyDictionary()  # By OutputGraph, while it is compiled.
        self._newest: dict[str, Callable[[Compiled], Compiled]] = {}  # One graph, by its name.
        self.missing: list[str] = []

    def wrap(self, module: str, owner: str, name: str, wrapper: Callable[..., Any]) -> None:
        try:
            holder = getattr(importlib.import_module(f"torch._dynamo.{module}"), owner)
            original = getattr(holder, name)
        except (ImportError, AttributeError) as error:
            self.missing.append(str(error))
            return

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            self.report_missing()
            return wrapper(original, *args, **kwargs)

        setattr(holder, name, wrapped)

    def report_missing(self) -> None:
        """Only once Dynamo is in use, since an eager job misses nothing."""
        while self.missing:
            give_up(_WHAT, self.missing.pop())

    def read_graph(self, call_back_end: Any, /, *args: Any, **kwargs: Any) -> Any:
        with probing(_WHAT):
            output, module = args[:2]
            code = output.root_tx.f_code
            if not output.export and not _is_for_an_eager_op(code):
                self._read[output] = self._follower.read(module, code)
        return call_back_end(*args, **kwargs)

    def install_graph(self, install: Any, /, *args: Any, **kwargs: Any) -> Any:
        with probing(_WHAT):
            output, name, value, *rest = args
            if output in self._read and callable(value):
                if not name.startswith(_GRAPH_PREFIX):
                    raise NameError(f"a graph is installed as {name}")
                self._newest = {name: self._read.pop(output)}
                args = (output, name, self._newest[name](_without_disable(value)), *rest)
        return install(*args, **kwargs)

    def link_ahead_of_time(self, link: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`aot_compile` calls the back end by itself, and links the result to its code here."""
        with probing(_WHAT):
            environment, name, compiled, *rest = args
            if hasattr(compiled, "serialize_compile_artifacts"):
                if around := self._newest.get(name):
                    compiled = around(compiled)
                else:
                    compiled = self._follower.missed(compiled, "it was loaded from a file")
                args = (environment, name, compiled, *rest)
        return link(*args, **kwargs)


@contextmanager
def _compiling(callbacks: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    # A registered callback would not survive torch.compiler.reset().
    with _core.CompileScope(), callbacks(*args, **kwargs) as result:
        yield result


def _watch_calls_of(initialise: Any, /, *args: Any, **kwargs: Any) -> None:
    initialise(*args, **kwargs)
    with probing(_WHAT):
        args[0].enter_exit_hooks.append(functools.partial(_watch_call, object()))


def _mark_earlier_graphs(follower: Follower) -> None:
    from torch._dynamo.utils import CleanupManager

    for cleanups in list(CleanupManager.instance.values.values()):
        for cleanup in cleanups:
            if cleanup.name.startswith(_GRAPH_PREFIX) and cleanup.name in cleanup.scope:
                compiled = _without_disable(cleanup.scope[cleanup.name])
                cleanup.scope[cleanup.name] = follower.missed(
                    compiled, "it was compiled before flopwatch was imported"
                )


def follow_graphs(follower: Follower) -> None:
    may_have_compiled = "torch._dynamo" in sys.modules
    wrappers = _Wrappers(follower)
    targets: list[tuple[str, str, str, Callable[..., Any]]] = [
        ("output_graph", "OutputGraph", "call_user_compiler", wrappers.read_graph),
        ("output_graph", "OutputGraph", "install_global_unsafe", wrappers.install_graph),
        ("callback", "callback_handler", "install_callbacks", _compiling),
        ("eval_frame", "OptimizeContext", "__init__", _watch_calls_of),
    ]
    for target in targets:
        wrappers.wrap(*target)
    if len(wrappers.missing) == len(targets):
        wrappers.report_missing()  # Nothing would tell that Dynamo is in use.
    if hasattr(torch.compiler, "load_compiled_function"):
        link = wrappers.link_ahead_of_time
        wrappers.wrap("convert_frame", "GraphRuntimeEnv", "forward_callable", link)
    if may_have_compiled:
        with probing(_WHAT):
            _mark_earlier_graphs(follower)
