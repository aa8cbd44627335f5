"""Times variants of a step against each other."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Literal

from . import _core
from ._options import options_from
from ._profiler import open_session
from ._stdout import fit_for_stdout


class Comparison:
    """The result of `compare`. Printing it gives a table with a row for each variant."""

    def __init__(self, comparison: _core.Comparison) -> None:
        self._comparison = comparison

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = json.loads(self.to_json())
        return content

    def to_json(self) -> str:
        return self._comparison.to_json()

    def to_csv(self) -> str:
        return self._comparison.to_csv()

    def to_markdown(self) -> str:
        return self._comparison.to_markdown()

    def __repr__(self) -> str:
        return fit_for_stdout(self._comparison.table())


def compare(
    variants: Mapping[str, Callable[[], object]],
    models: object = None,
    *,
    steps: int = 30,
    warmup_steps: int = 3,
    tolerance: float | None = None,
    timer: str = "auto",
    peak_tflops: float | None = None,
    causal: Literal["dense", "half", "mask"] = "dense",
) -> Comparison:
    """Warms each variant up, then runs them in turns, `steps` times each.

    A variant is a function that runs one step. The first is the baseline. The tensors and numbers
    that their first calls return must agree within `tolerance`, a relative error: by default 0.001,
    or 0.03 for 16-bit floats. A variant that raises gets its error in its row. `models` and the
    last three options are the profiler's. If stderr is a terminal, it shows a progress bar.
    """
    if not isinstance(variants, Mapping):
        raise TypeError("flopwatch.compare needs a dict of step functions by name")
    for name, step in variants.items():
        if not isinstance(name, str) or not callable(step):
            raise TypeError(
                f"flopwatch.compare needs a name and a function, not {name!r}: {step!r}"
            )
    if not (isinstance(steps, int) and isinstance(warmup_steps, int)):
        raise TypeError("flopwatch: steps and warmup_steps must be integers")
    options = options_from({"timer": timer, "peak_tflops": peak_tflops, "causal": causal})
    with ExitStack() as undo:
        session = open_session({} if models is None else models, options, undo, _core.Mode.compare)
        return Comparison(
            _core.compare(session, list(variants.items()), steps, warmup_steps, tolerance)
        )
