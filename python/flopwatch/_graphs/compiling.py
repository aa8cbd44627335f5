"""The wrappers around Dynamo's methods. None of them is traced, so no graph or guard changes.

They go in as soon as Dynamo is loaded: a back end need not keep its graph, and a profiler may be
attached later. Each takes any arguments, and calls the original whatever becomes of its own part.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from .. import _core, _monitoring
from .._torch import dynamo
from .._torch.dynamo import Compiled
from .._torch.module_hooks import module_hooks
from .._torch.probe import give_up, probing
from .graph import Graph

_WHAT = "compiled code"
_WRAPPERS_OF_EVERY_COMPILATION = 4

_read = WeakIdKeyDictionary()  # By OutputGraph, while it is compiled.
_newest: dict[str, Callable[[Compiled], Compiled]] = {}  # One graph, by its name.
_missing: list[str] = []
_is_in_use = False


def give_up_once_in_use(what: str, cause: str) -> None:
    """Every optimizer loads Dynamo, and an eager job misses nothing."""
    _missing.append(cause)
    # With all the wrappers missing, none would tell that Dynamo is in use.
    if _is_in_use or len(set(_missing)) >= _WRAPPERS_OF_EVERY_COMPILATION:
        _note_use()


def _note_use() -> None:
    global _is_in_use
    _is_in_use = True
    while _missing:
        give_up(_WHAT, _missing.pop())


def read_graph(call_back_end: Any, /, *args: Any, **kwargs: Any) -> Any:
    _note_use()
    with probing(_WHAT):
        output, module = args[:2]
        code = output.root_tx.f_code
        if not output.export and not dynamo.is_for_an_eager_op(code):
            _read[output] = Graph.read(module, code)
    return call_back_end(*args, **kwargs)


def install_graph(install: Any, /, *args: Any, **kwargs: Any) -> Any:
    global _newest
    _note_use()
    with probing(_WHAT):
        output, name, value, *rest = args
        if output in _read and callable(value):
            if not name.startswith(dynamo.GRAPH_PREFIX):
                raise NameError(f"a graph is installed as {name}")
            _newest = {name: _read.pop(output)}
            args = (output, name, _newest[name](dynamo.without_disable(value)), *rest)
    return install(*args, **kwargs)


def link_ahead_of_time(link: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`aot_compile` calls the back end by itself, and links the result to its code here."""
    _note_use()
    with probing(_WHAT):
        environment, name, compiled, *rest = args
        if hasattr(compiled, "serialize_compile_artifacts"):
            if around := _newest.get(name):
                compiled = around(compiled)
            else:
                compiled = Graph.missed(compiled, "it was loaded from a file")
            args = (environment, name, compiled, *rest)
    return link(*args, **kwargs)


def install_precompiled(install: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A package has only what the back end made of each graph, so there is nothing to replay."""
    _note_use()
    with probing(_WHAT):
        package, module, name, value, *rest = args
        if name.startswith(dynamo.GRAPH_PREFIX):
            reason = "it was loaded from a precompiled package"
            value = Graph.missed(dynamo.without_disable(value), reason)
            args = (package, module, name, value, *rest)
    return install(*args, **kwargs)


@contextmanager
def _timed(callbacks: AbstractContextManager[Any]) -> Iterator[Any]:
    with _core.CompileScope(), callbacks as result:
        yield result


def time_compilation(callbacks: Any, /, *args: Any, **kwargs: Any) -> AbstractContextManager[Any]:
    """A registered callback would not survive torch.compiler.reset()."""
    _note_use()
    return _timed(callbacks(*args, **kwargs))


def _watch_call(key: object) -> Callable[[], None]:
    endings = [] if _monitoring.is_on() else [module_hooks.hide()]
    endings += [watcher(key) for watcher in dynamo.call_watchers]
    if len(endings) == 1:
        return endings[0]

    def end_call() -> None:
        for ending in endings:
            ending()

    return end_call


def watch_calls(initialise: Any, /, *args: Any, **kwargs: Any) -> None:
    _note_use()
    initialise(*args, **kwargs)
    with probing(_WHAT):
        args[0].enter_exit_hooks.append(functools.partial(_watch_call, object()))


def mark_earlier_graphs(undo: ExitStack) -> None:
    for variables, name in dynamo.installed_graphs():
        compiled = dynamo.without_disable(variables[name])
        variables[name] = Graph.missed(compiled, "it was compiled before flopwatch was imported")
