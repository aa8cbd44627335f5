"""Runs `flopwatch run` around some code of this process, which is quick."""

from contextlib import contextmanager
from types import SimpleNamespace

from flopwatch._run.auto_profiler import AutoProfiler
from processes import lines_of, stored
from support import phases


@contextmanager
def following(folder, **options):
    """A MemoryError stands for an error that ends the script."""
    run, profiler = SimpleNamespace(), AutoProfiler({"output": folder, **options})
    try:
        yield run
    except MemoryError as error:
        profiler.note_error(error)
    finally:
        profiler.finish()
    run.steps, run.report = lines_of(folder), stored(folder)
    run.flops = list(map(phases, run.steps))
    run.rows = {row["path"]: row for row in run.report["modules"]}
    said = run.report["warnings"] + run.report["findings"]
    run.said = {each["code"]: each["message"] for each in said}
    run.codes = set(run.said)
