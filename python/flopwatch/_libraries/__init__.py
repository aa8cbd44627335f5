"""The rules for kernel libraries whose entry points are Python or pybind functions, not ops.

No file here imports its library. A rule reads shapes, dtypes and flags, but never a tensor's
values, because that would wait for the device. It raises for a call that it cannot count, and the
call is then flagged.
"""

from .._entries import Entry
from . import (
    cut_cross_entropy,
    deep_gemm,
    fla,
    flash_attention,
    grouped_gemm,
    megatron,
    sage_attention,
    transformer_engine,
)

ENTRIES: tuple[Entry, ...] = (
    *cut_cross_entropy.ENTRIES,
    *deep_gemm.ENTRIES,
    *fla.ENTRIES,
    *flash_attention.ENTRIES,
    *grouped_gemm.ENTRIES,
    *megatron.ENTRIES,
    *sage_attention.ENTRIES,
    *transformer_engine.ENTRIES,
)
