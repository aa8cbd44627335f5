"""Libraries of Triton kernels, in Triton's interpreter."""

import importlib

import pytest
import torch
from fla.ops.simple_gla import fused_recurrent_simple_gla, parallel_simple_gla
from flopwatch._libraries import fla
from liger_kernel.transformers import LigerGEGLUMLP, LigerRMSNorm
from support import leaf, profile, train
from torch import nn
from transformers import LlamaConfig


def test_ligers_norm_and_activation_are_not_flagged():
    config = LlamaConfig(hidden_size=32, intermediate_size=64)
    result = train(nn.Sequential(LigerRMSNorm(32), LigerGEGLUMLP(config)), leaf(1, 8, 32))
    products = 3 * 2 * 8 * 32 * 64
    assert (result.flops, result.uncounted) == ((products, 2 * products, 0), {})


@pytest.mark.parametrize("attention", [parallel_simple_gla, fused_recurrent_simple_gla])
def test_flas_linear_attention_is_flagged(attention):
    q, k, v = (leaf(1, 16, 1, 16, dtype=torch.float16) for _ in range(3))
    result = profile(lambda: attention(q, k, v)[0].sum().backward())
    assert result.summary["flops_source"] == "incomplete"
    assert any(attention.__name__.removesuffix("_simple_gla") in op for op in result.uncounted)


def test_the_installed_fla_has_each_function_that_is_flagged():
    for entry in fla.ENTRIES:
        assert hasattr(importlib.import_module(entry.module), entry.function)
