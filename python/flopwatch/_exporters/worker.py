"""Runs an exporter on a thread of its own, so that the training never waits for it."""

import threading
import time
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue

from .._threads import OwnThread
from .._torch.probe import quote
from .exporter import ExportedStep, Exporter

MOST_WAITING_STEPS = 10_000  # They take under 10 MB.
# Steps that follow a write within this time are written together, which costs the training less.
PERIOD_S = 1.0


class Worker:
    """It takes no lock, since a signal's handler or the collector may close a profiler anywhere."""

    def __init__(self, name: str, exporter: Exporter) -> None:
        self.name, self.exporter = name, exporter
        # Messages and their causes, for the training thread to warn of.
        self.faults: deque[tuple[str, str]] = deque(maxlen=8)
        self._steps: deque[ExportedStep] = deque(maxlen=MOST_WAITING_STEPS)
        self._has_steps: SimpleQueue[None] = SimpleQueue()
        self._must_stop: SimpleQueue[bool] = SimpleQueue()
        self._thread = OwnThread(name, self._run)
        self._thread.start()

    def add(self, step: ExportedStep) -> None:
        self.exporter.note(step)
        if len(self._steps) == self._steps.maxlen:
            self.faults.append(("cannot keep up, so it leaves out some steps", ""))
        self._steps.append(step)
        if self._has_steps.empty():
            self._has_steps.put(None)

    def stop(self) -> None:
        """The thread ends when it has written the steps that are waiting."""
        self._must_stop.put(True)
        self._has_steps.put(None)

    def join(self, deadline: float) -> None:
        if threading.current_thread() is self._thread:  # The collector has run there.
            return
        self._thread.join(deadline - time.monotonic())
        if self._thread.is_alive():
            self.faults.append(("does not answer, so it may lack the last steps", ""))

    def _run(self) -> None:
        must_stop = False
        while not must_stop:
            self._has_steps.get()
            self._write()
            with suppress(Empty):
                must_stop = self._must_stop.get(timeout=PERIOD_S)
        self._write()

    def _write(self) -> None:
        steps = [self._steps.popleft() for _ in range(len(self._steps))]
        try:
            if steps and (note := self.exporter.write(steps)):
                self.faults.append((note, ""))
        except Exception as error:  # The next write may work, as when a full disk has room again.
            self.faults.append(("has failed, so it lacks some steps", quote(error)))
