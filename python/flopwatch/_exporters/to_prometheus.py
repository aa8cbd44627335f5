"""Keeps the newest step in metrics.prom, for the node exporter's textfile collector."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from prometheus_client import CollectorRegistry, write_to_textfile
from prometheus_client.core import GaugeMetricFamily

from .exporter import ExportedStep, Exporter


class Prometheus(Exporter):
    """It is a collector in a registry of its own, so the script's metrics stay as they are."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "metrics.prom"
        # The label tells the jobs of one machine apart. It must be UTF-8, which a path need not be.
        self._label = os.fsencode(folder).decode(errors="backslashreplace")
        self._figures: dict[str, float] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, value in self._figures.items():
            meaning = f"{name} of the newest steady step"
            gauge = GaugeMetricFamily(name.replace("/", "_"), meaning, labels=["folder"])
            gauge.add_metric([self._label], value)
            yield gauge

    def write(self, steps: Sequence[ExportedStep]) -> None:
        self._figures = steps[-1].numbered_figures()
        write_to_textfile(str(self._path), self._registry)  # It replaces the file atomically.


EXPORTER = Prometheus
