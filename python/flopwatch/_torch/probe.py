"""What happens when this torch lacks a private name that flopwatch relies on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .. import _core
from .._signals import pass_on_signal


def quote(error: BaseException) -> str:
    """For the end of a warning. Reports and files get the error's type, and stderr its text too."""
    return _core.quote_error(type(error).__name__, str(error).partition("\n")[0])


def _cannot_follow(what: str) -> str:
    return f"flopwatch cannot follow {what} in torch {torch.__version__}"


def give_up(what: str, cause: str) -> None:
    """Gives each profiler one warning, and marks every later step as incomplete."""
    _core.note_blind_spot(f"FLOPs may be missing, since {_cannot_follow(what)}", cause, True)


def do_without(what: str, cause: str) -> None:
    """Gives each profiler one warning, for something that no count depends on."""
    _core.note_blind_spot(f"times may be misplaced, since {_cannot_follow(what)}", cause, False)


def warn_of_count(what: str, cause: str) -> None:
    warnings.warn(f"flopwatch.count may fail, since {_cannot_follow(what)}: {cause}", stacklevel=1)


def give_up_after(what: str, error: Exception) -> None:
    pass_on_signal(error)
    give_up(what, quote(error))


@contextmanager
def probing(what: str) -> Iterator[None]:
    """Around a use of private names, without which flopwatch cannot follow `what`."""
    try:
        yield
    except Exception as error:
        give_up_after(what, error)
