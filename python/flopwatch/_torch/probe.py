"""What happens when this torch lacks a private name that flopwatch relies on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .. import _core
from .._signals import pass_on_signal


def give_up(what: str, cause: object) -> None:
    """Gives each profiler one warning, and marks every later step as incomplete."""
    _core.note_blind_spot(
        f"FLOPs may be missing, since flopwatch cannot follow {what} in torch "
        f"{torch.__version__}: {cause}"
    )


def give_up_after(what: str, error: Exception) -> None:
    pass_on_signal(error)
    give_up(what, f"{type(error).__name__}: {error}")


@contextmanager
def probing(what: str) -> Iterator[None]:
    """Around a use of private names, without which flopwatch cannot follow `what`."""
    try:
        yield
    except Exception as error:
        give_up_after(what, error)
