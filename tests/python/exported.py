"""Reads back what the exporters have written, with the readers of their own libraries."""

import json
import struct

from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

# With these W&B uses no network, and leaves the test's output alone.
WANDB_OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "WANDB_CONSOLE": "off",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_SAVE_REQUIREMENTS": "false",
}


def scalars_in(folder):
    """The figures by step."""
    events, steps = EventAccumulator(str(folder)).Reload(), {}
    for tag in events.Tags()["scalars"]:
        for event in events.Scalars(tag):
            assert tag not in steps.setdefault(event.step, {})
            steps[event.step][tag] = event.value
    return steps


def samples_in(folder):
    families = text_string_to_metric_families((folder / "metrics.prom").read_text("utf-8"))
    return [sample for family in families for sample in family.samples]


def gauges_in(folder):
    return {sample.name.replace("_", "/", 1): sample.value for sample in samples_in(folder)}


def _records_in(folder):
    """An offline run is a LevelDB log of W&B's records, which are cut at blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, position, record = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (rest := -position % 32768) < 7:
            position += rest
        _, size, kind = struct.unpack_from("<IHB", data, position)
        record += data[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(record)
            record = b""


def _values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def wandb_rows_in(folder):
    records = _records_in(folder)
    return [_values_of(record.history.item) for record in records if record.HasField("history")]


def wandb_summary_in(folder):
    return _values_of(item for record in _records_in(folder) for item in record.summary.update)
