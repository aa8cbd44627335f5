"""Hands the steps of a session to its exporters, and turns their faults into warnings."""

import importlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from _flopwatch_shared.options import EXPORTERS, OPTIONS, check_exporters

from .. import _core
from .._figures import figures_of
from .._patches.installer import Lifetime
from .._patches.table import install
from .._signals import pass_on_signal
from .exporter import ExportedStep, Exporter
from .worker import Worker

PATIENCE_S = 5.0  # How long closing waits for all exporters together.


def _load(name: str) -> type[Exporter]:
    try:
        kind: type[Exporter] = importlib.import_module(f"{__package__}.to_{name}").EXPORTER
    except Exception as error:  # A library that does not fit its protobuf raises other kinds.
        pass_on_signal(error)
        raise ImportError(
            f"flopwatch: the {name} exporter cannot import its library ({error!r}); "
            f"run: pip install --upgrade {EXPORTERS[name]}"
        ) from error
    return kind


def exporters_from(options: Mapping[str, object]) -> list[str]:
    """Those that a profiler's options name. It raises for bad ones, and imports no library."""
    given = options.get("exporters")
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not (isinstance(names, (list, tuple, set)) and all(isinstance(n, str) for n in names)):
        expected = OPTIONS["exporters"].expected
        raise TypeError(f"flopwatch: exporters must be {expected}, not {given!r}")
    if _core.is_disabled():
        return []
    check_exporters(names)
    for name in names:
        if name != "wandb" and not options.get("output"):
            raise ValueError(
                f"flopwatch: the {name} exporter writes into the run's folder, so it needs `output`"
            )
    return list(names)


class Exports:
    def __init__(self, names: Sequence[str]) -> None:
        """It imports the exporters' libraries, and raises ImportError if one cannot be."""
        self._kinds = {name: _load(name) for name in names}
        self._patches = ExitStack()
        self._workers: list[Worker] = []
        self._process = os.getpid()

    def follow(self, session: _core.Session) -> None:
        if not self._kinds or session.rank() != 0:
            return
        self._session = session
        folder = Path(os.fsdecode(session.folder())).absolute()  # The job may change its directory.
        for name, kind in self._kinds.items():
            self._workers.append(Worker(name, kind(folder)))
        if "wandb" in self._kinds:
            install(Lifetime.WANDB, self._patches)
        session.on_step(self._add)

    def _add(self, line: str) -> None:
        step = json.loads(line)
        if figures := figures_of(step):
            exported = ExportedStep(step["step"], step["started_at"], figures)
            for worker in self._workers:
                worker.add(exported)
                self._warn_of(worker)

    def _warn_of(self, worker: Worker) -> None:
        while worker.faults:
            fault, cause = worker.faults.popleft()
            self._session.warn("export_failed", f"the {worker.name} exporter {fault}", cause)

    def close(self, is_last: bool = True) -> None:
        """It follows the session's close. Unless `is_last`, another run takes this one's place."""
        workers, self._workers = self._workers, []
        if os.getpid() != self._process:  # A forked child has none of the threads.
            return
        for worker in workers:
            worker.stop()
        deadline = time.monotonic() + PATIENCE_S
        for worker in workers:
            worker.join(deadline)
            if (reason := worker.exporter.close()) and is_last:
                worker.faults.append((f"has sent nothing, since {reason}", ""))
            self._warn_of(worker)
        if not _core.is_dying():  # A thread that is held may have the patches' lock.
            self._patches.close()
