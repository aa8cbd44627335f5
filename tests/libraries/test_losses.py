"""Fused losses have one forward product and one for each gradient, wherever they run them."""

import pytest
import torch
from cut_cross_entropy.cce import cce_linear_cross_entropy
from datasets import Dataset
from flopwatch.integrations.transformers import FlopwatchCallback
from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss
from support import Net, Result, leaf, profile, train
from tokenizers import Tokenizer, models
from torch import nn
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer
from trl.kernels.chunked_logprob import ChunkedLogProbFunction

LOGITS = 2 * 16 * 32 * 100  # Of 16 tokens of width 32, and a vocabulary of 100.


def flops_of_loss(loss, trains_head=True, dtype=torch.float32, autocast=False):
    """The FLOPs by phase of `loss(hidden, weight, labels)` and of its backward."""
    head = nn.Linear(32, 100, bias=False, dtype=dtype).requires_grad_(trains_head)

    def step():
        with torch.autocast("cpu", torch.float16, enabled=autocast):
            value = loss(leaf(16, 32, dtype=dtype), head.weight, torch.arange(16))
        # With a gradient of exactly 1, Liger's backward would launch nothing.
        (value.sum() / 2).backward()

    result = profile(step, head)
    assert not result.uncounted
    return result.flops


def trls_loss(hidden, weight, labels):
    temperature, chunk_size = 1.0, 40
    return ChunkedLogProbFunction.apply(hidden, weight, None, labels, temperature, chunk_size)[0]


def ligers_loss(**options):
    loss = LigerFusedLinearCrossEntropyLoss(**options)
    return lambda hidden, weight, labels: loss(weight, hidden, labels)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("trains_head", [True, False])
def test_trls_loss_computes_its_logits_again(trains_head, autocast):
    flops = flops_of_loss(trls_loss, trains_head, autocast=autocast)
    assert flops == (LOGITS, (1 + trains_head) * LOGITS, LOGITS)


def test_trls_loss_under_fsdp2(one_rank):
    def forward(self, hidden):
        # TRL gathers the head's weight itself, and never calls the head.
        return trls_loss(hidden, self.head.weight.full_tensor(), torch.arange(16))

    model = Net(forward, head=fully_shard(nn.Linear(32, 100, bias=False)))
    result = train(fully_shard(model), leaf(16, 32))
    assert (result.flops, result.uncounted) == ((LOGITS, 2 * LOGITS, LOGITS), {})


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("trains_head", [True, False])
def test_ligers_loss_computes_its_gradients_in_forward(trains_head, autocast):
    flops = flops_of_loss(ligers_loss(), trains_head, autocast=autocast)
    assert flops == (LOGITS, (1 + trains_head) * LOGITS, 0)


def test_ligers_loss_with_a_wider_accumulator():
    flops = flops_of_loss(ligers_loss(accum_dtype=torch.float32), dtype=torch.float16)
    assert flops == (LOGITS, 2 * LOGITS, 0)


def test_ligers_loss_for_each_token_computes_its_logits_again():
    assert flops_of_loss(ligers_loss(reduction="none")) == (LOGITS, 2 * LOGITS, LOGITS)


@pytest.mark.parametrize("trains_head", [True, False])
def test_cut_cross_entropy_skips_tokens_without_a_label(trains_head):
    def loss(hidden, weight, labels):
        return cce_linear_cross_entropy(hidden, weight, labels.where(labels < 8, -100))

    flops = flops_of_loss(loss, trains_head, torch.float16)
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
