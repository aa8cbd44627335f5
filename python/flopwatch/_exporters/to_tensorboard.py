"""Appends each step to a file of TensorBoard's events."""

import io
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from .exporter import ExportedStep, Exporter


class TensorBoard(Exporter):
    """It avoids EventFileWriter, which imports TensorFlow wherever that is installed.

    W&B's `sync_tensorboard` also patches that class, and would log our events as the script's.
    """

    def __init__(self, folder: Path) -> None:
        # A running TensorBoard notices a restart only if its file has a new name, which sorts last.
        # By the extension, which reports/file_names.h has too, the next run moves it to previous/.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.flopwatch-events"
        self._size = 0

    def write(self, steps: Sequence[ExportedStep]) -> None:
        content = io.BytesIO()
        records = RecordWriter(content)
        if self._size == 0:
            version = Event(wall_time=steps[0].started_at, file_version="brain.Event:2")
            records.write(version.SerializeToString())
        for step in steps:
            event = Event(wall_time=step.started_at, step=step.number)
            for tag, value in step.figures.items():
                event.summary.value.add(tag=tag, simple_value=value)
            records.write(event.SerializeToString())
        try:
            with self._path.open("ab") as file:
                file.write(content.getvalue())
        except OSError:
            with suppress(OSError):  # TensorBoard would read nothing that follows a torn record.
                os.truncate(self._path, self._size)
            raise
        self._size += content.tell()


EXPORTER = TensorBoard
