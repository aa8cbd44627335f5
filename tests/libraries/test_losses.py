"""Fused losses have one forward product and one for each gradient, wherever they run them."""

import pytest
import torch
from cut_cross_entropy.cce import cce_linear_cross_entropy
from datasets import Dataset
from flopwatch.integrations.transformers import FlopwatchCallback
from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss
from support import Result, flops_of, leaf
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer
from trl.kernels.chunked_logprob import ChunkedLogProbFunction

LOGITS = 2 * 16 * 32 * 100  # Of 16 tokens of width 32, and a vocabulary of 100.


def operands(trains_head, dtype=torch.float32):
    head = torch.randn(100, 32, dtype=dtype).requires_grad_(trains_head)
    return leaf(16, 32, dtype=dtype), head, torch.arange(16)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("trains_head", [True, False])
def test_trls_loss_computes_its_logits_again(trains_head, autocast):
    hidden, head, labels = operands(trains_head)

    def run():
        with torch.autocast("cpu", enabled=autocast):
            return ChunkedLogProbFunction.apply(hidden, head, None, labels, 1.0, 40)[0]

    assert flops_of(run) == (LOGITS, (1 + trains_head) * LOGITS, LOGITS)


@pytest.mark.parametrize("accumulator", [None, torch.float32])
@pytest.mark.parametrize("trains_head", [True, False])
def test_ligers_loss_computes_its_gradients_in_forward(trains_head, accumulator):
    hidden, head, labels = operands(trains_head, torch.float16)
    loss = LigerFusedLinearCrossEntropyLoss(accum_dtype=accumulator)
    flops = flops_of(lambda: loss(head, hidden, labels) / 2)
    assert flops == (LOGITS, (1 + trains_head) * LOGITS, 0)


def test_ligers_loss_for_each_token_computes_its_logits_again():
    hidden, head, labels = operands(trains_head=True)
    loss = LigerFusedLinearCrossEntropyLoss(reduction="none")
    assert flops_of(lambda: loss(head, hidden, labels)) == (LOGITS, 2 * LOGITS, LOGITS)


@pytest.mark.parametrize("trains_head", [True, False])
def test_cut_cross_entropy_skips_tokens_without_a_label(trains_head):
    hidden, head, labels = operands(trains_head, torch.float16)
    labels[8:] = -100
    flops = flops_of(lambda: cce_linear_cross_entropy(hidden, head, labels))
    assert flops == (LOGITS // 2, (1 + trains_head) * LOGITS // 2, 0)


def test_trls_trainer(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 100}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=4))
    words = Tokenizer(models.WordLevel({str(word): word for word in range(100)}, unk_token="0"))
    options = SFTConfig(
        tmp_path,
        max_steps=4,
        per_device_train_batch_size=2,
        gradient_checkpointing=False,
        use_cpu=True,
        report_to="none",
        save_strategy="no",
    )
    callback = FlopwatchCallback(output=tmp_path / "run")
    SFTTrainer(
        model,
        options,
        train_dataset=Dataset.from_dict({"input_ids": [list(range(2, 10))] * 8}),
        processing_class=PreTrainedTokenizerFast(tokenizer_object=words, eos_token="1"),
        callbacks=[callback],
    ).train()

    result = Result(callback.profiler.report())
    layer = 2 * 16 * (4 * 32 * 32 + 3 * 32 * 64) + 4 * 2 * 8 * 8 * 32
    logits = 2 * 14 * 32 * 100  # The last token of each sequence predicts nothing.
    rotary_angles = 2 * 8 * 4  # An outer product of positions and frequencies.
    assert result.flops == (layer + logits + rotary_angles, 2 * (layer + logits), logits)
    assert not result.uncounted
