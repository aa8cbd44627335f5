"""What the callbacks share: a profiler whose steps begin and end in separate calls."""

from contextlib import ExitStack
from typing import Any

from .._options import options_from
from .._profiler import Profiler

_LOGGED = ("tflops_3x", "tflops_model", "tflops_hardware", "mfu", "time_ms", "gap_ms")


class ProfiledLoop:
    def __init__(self, models: object, options: dict[str, Any]) -> None:
        options_from(options)  # A wrong name shows now, and not when training starts.
        self._models = models
        self._options = options
        self._step: ExitStack | None = None
        self.profiler: Profiler | None = None

    def start(self, model: object) -> None:
        self.close()
        self.profiler = Profiler(model if self._models is None else self._models, **self._options)

    def begin_step(self) -> None:
        if self.profiler and not self._step:
            step = ExitStack()
            step.enter_context(self.profiler.step())
            self._step = step

    def end_step(self) -> None:
        if self._step:
            self._step.close()
            self._step = None

    def close(self) -> None:
        """A step that is still open has failed."""
        self._step = None
        if self.profiler:
            self.profiler.close()

    def figures(self) -> dict[str, float]:
        """Of the newest step that is finished, if it is a steady one."""
        step = self.profiler.last_step() if self.profiler else None
        if not step or step["status"] != "ok":
            return {}
        return {f"flopwatch/{key}": step[key] for key in _LOGGED if step[key] is not None}
