"""Adds the newest step to the rows that the script logs to W&B, and to its run's summary.

A `log` call of our own would move W&B's step counter. Even with `commit=False` it would change the
time of a row that the script has left open, and add a last row, after which a resumed run counts.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from _flopwatch_command.imports import after_import

from .._patching import replace
from .exporter import ExportedStep, Exporter


class Wandb(Exporter):
    """It never imports W&B or starts a run, which are the script's to do."""

    needs_folder = False

    def __init__(self, folder: Path) -> None:
        self._wandb: Any = None
        self._unlogged: deque[ExportedStep] = deque(maxlen=1)  # Any thread may take it.
        self._has_sent = False
        self._obstacle: Exception | None = None
        self._process = os.getpid()
        self._undo = ExitStack()
        self._undo.callback(after_import("wandb", self._follow))

    def _follow(self, wandb: Any) -> None:
        self._wandb = wandb
        try:
            self._wrap_log(wandb)
        except AttributeError as error:  # It would come out of the script's `import wandb`.
            self._obstacle = error

    def _wrap_log(self, wandb: Any) -> None:
        """`log` calls `_log`, also if the script has bound it to a name before this."""
        kind = wandb.sdk.wandb_run.Run
        method = kind._log

        @functools.wraps(method)
        def log_to(run: object, data: object, *args: Any, **kwargs: Any) -> Any:
            # Runs from `reinit="create_new"` are not current. They get figures only if none is.
            is_chosen = wandb.run is None or wandb.run is run
            return method(run, self._with_figures(data) if is_chosen else data, *args, **kwargs)

        replace(self._undo, kind, "_log", log_to)

    def _with_figures(self, row: object) -> object:
        if isinstance(row, Mapping) and row and os.getpid() == self._process:
            with suppress(IndexError):
                row = {**self._unlogged.pop().numbered_figures(), **row}
                self._has_sent = True
        return row

    def note(self, step: ExportedStep) -> None:
        self._unlogged.append(step)

    def write(self, steps: Sequence[ExportedStep]) -> None:
        if self._obstacle:
            raise self._obstacle.with_traceback(None)
        run = self._wandb and self._wandb.run
        # Once the script has ended, W&B shuts down without saying so in `wandb.run`.
        if run and threading.main_thread().is_alive():
            with suppress(self._wandb.errors.UsageError):  # The script is just finishing the run.
                run.summary.update(steps[-1].numbered_figures())
                self._has_sent = True

    def close(self) -> str | None:
        had_nowhere_to_go = self._unlogged and not (self._has_sent or self._obstacle)
        self._unlogged.clear()
        self._undo.close()
        return "no run of wandb.init() was open in this process" if had_nowhere_to_go else None


EXPORTER = Wandb
