"""DeepSpeed's and Megatron's layers, on one rank."""

import deepspeed
import torch
from support import leaf, profile
from torch import nn

PRODUCT = 2 * 16 * 64 * 64


def test_zero_3(one_rank, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    # Otherwise DeepSpeed compiles a C++ extension, which one rank does not need.
    monkeypatch.setitem(deepspeed.ops.__compatible_ops__, "deepspeed_shm_comm", False)
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(2)))
    config = {
        "train_micro_batch_size_per_gpu": 16,
        "zero_optimization": {
            "stage": 3,
            "stage3_param_persistence_threshold": 0,
            "reduce_bucket_size": 10_000,
            "stage3_prefetch_bucket_size": 10_000,
        },
    }
    optimizer = torch.optim.AdamW(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    assert model[0].weight.numel() == 0

    def step():
        engine.backward(engine(leaf(16, 64)).sum())
        engine.step()

    result = profile(step, {"m": model}, warmup_steps=1)
    assert result.modules["m"]["parameters"] == 2 * 64 * 64
    assert result["m.0"] == result["m.1"] == (PRODUCT, 2 * PRODUCT, 0)
    assert not result.uncounted


def test_megatrons_linear_layer(one_rank, tmp_path, monkeypatch):
    # The layer is Megatron's own. Only the CUDA extension that it calls is a stand-in.
    (tmp_path / "fused_weight_gradient_mlp_cuda.py").write_text('wgrad_gemm_accum_fp32 = "".format')
    monkeypatch.syspath_prepend(tmp_path)
    from megatron.core.tensor_parallel import layers

    weight = leaf(64, 64)
    weight.main_grad = torch.zeros(64, 64)

    def step():
        layers.linear_with_grad_accumulation_and_async_allreduce(
            leaf(8, 2, 64),
            weight,
            bias=None,
            gradient_accumulation_fusion=True,
            allreduce_dgrad=True,
            sequence_parallel=False,
            tp_group=one_rank,
        ).sum().backward()

    result = profile(step)
    assert (result.flops, result.uncounted) == ((PRODUCT, 2 * PRODUCT, 0), {})
