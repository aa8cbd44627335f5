"""Tests with the real kernel libraries, on a CPU. Run them with `make test-libraries`."""

import os
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed

# The libraries read these when they are imported.
os.environ.update(
    TRITON_INTERPRET="1",
    DS_ACCELERATOR="cpu",
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
pytest.register_assert_rewrite("support")


def pytest_configure():
    """Supplies what Triton's interpreter lacks: some of CUDA's functions, and a timer."""
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime.autotuner import Autotuner

    libdevice.rsqrt = lambda x: tl.rsqrt(x)
    libdevice.log1p = lambda x: tl.log(1 + x)
    libdevice.tanh = lambda x: 2 / (1 + tl.exp(-2 * x)) - 1
    Autotuner._bench = lambda *args, **kwargs: [0.0] * 3


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def one_rank():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield distributed.group.WORLD
    distributed.destroy_process_group()
