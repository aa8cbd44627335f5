"""flopwatch.count, and third-party models at full size.

The totals are from FlopCounterMode with attention forced to its unfused path. The transformer
blocks also equal formulas worked out apart, and ResNet-50 its published 4.089 G multiply-adds.
Llama's total includes the product that gives its rotary angles in transformers 5.17, which is
pinned.
"""

import random

import diffusers
import flopwatch
import numpy
import pytest
import torch
import torchvision
import transformers
from support import Net, Result, leaf, profile, train
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def ids(*shape):
    return torch.zeros(shape, dtype=torch.long)


def wan(latent, times, **config):
    model = diffusers.WanTransformer3DModel(**config)
    return model, (torch.empty(1, *latent), torch.empty(times), torch.empty(1, 512, 4096)), {}


def wan_vae():
    vae = diffusers.AutoencoderKLWan(
        base_dim=160,
        decoder_base_dim=256,
        z_dim=48,
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
        scale_factor_spatial=16,
    )
    return (
        Net(lambda s, video: s.vae.encode(video).latent_dist.parameters, vae=vae),
        torch.empty(1, 3, 49, 480, 832),
        {},
    )


def t5():
    config = transformers.T5Config(
        d_model=4096,
        d_kv=64,
        d_ff=10240,
        num_layers=24,
        num_heads=64,
        feed_forward_proj="gated-gelu",
    )
    return transformers.T5EncoderModel(config), ids(1, 512), {}


def llama():
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    return transformers.LlamaForCausalLM(config), ids(1, 4096), {"labels": ids(1, 4096)}


# Each with its forward and backward, and a block with its forward.
MODELS = {
    "wan-1.3b": (
        lambda: wan((16, 21, 60, 104), 1, num_attention_heads=12, ffn_dim=8960, num_layers=30),
        283_001_787_777_024,
        565_990_691_438_592,
        "blocks.0",
        9_432_667_127_808,
    ),
    "wan-5b": (
        lambda: wan(
            (48, 13, 30, 52),
            (1, 5070),
            num_attention_heads=24,
            ffn_dim=14336,
            num_layers=30,
            in_channels=48,
            out_channels=48,
        ),
        55_743_742_377_984,
        111_460_644_618_240,
        "blocks.0",
        1_834_380_214_272,
    ),
    "wan-14b": (
        lambda: wan((16, 21, 60, 104), 1, num_attention_heads=40, ffn_dim=13824, num_layers=40),
        1_678_370_283_192_320,
        3_356_697_619_333_120,
        "blocks.0",
        41_956_966_400_000,
    ),
    "wan-vae": (wan_vae, 68_851_219_906_560, 137_195_220_664_320, None, None),
    "t5-xxl": (t5, 4_844_723_109_888, 9_689_446_219_776, "encoder.block.0", 201_863_462_912),
    "dit-xl-2": (
        lambda: (
            diffusers.DiTTransformer2DModel(out_channels=8),
            (torch.empty(1, 4, 32, 32), ids(1), ids(1)),
            {},
        ),
        237_333_676_032,
        474_640_809_984,
        "transformer_blocks.1",
        8_474_886_144,
    ),
    "llama3-8b": (
        llama,
        70_274_255_421_440,
        140_548_509_794_304,
        "model.layers.0",
        2_061_584_302_080,
    ),
    "resnet50": (
        lambda: (torchvision.models.resnet50(), torch.empty(1, 3, 224, 224), {}),
        8_178_368_512,
        16_120_709_120,
        "layer1.0",
        462_422_016,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_full_size_models(name):
    build, forward, backward, block, block_forward = MODELS[name]
    with torch.device("meta"):
        model, args, kwargs = build()
    result = Result(flopwatch.count(model, args, kwargs))
    assert result.flops == (forward, backward, 0)
    assert result.uncounted == {}
    assert result.modules["model"]["parameters"] == sum(p.numel() for p in model.parameters())
    if block:
        assert result[f"model.{block}"][0] == block_forward
        assert result.modules[f"model.{block}"]["is_block"]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1), (5, 2, 16)),
        (Net(lambda s, x: s.rnn(x)[0], rnn=nn.GRU(4, 6)), (5, 2, 4)),
        (Net(lambda s, x: s.layer(x, x), layer=nn.Bilinear(4, 4, 3)), (5, 4)),
        (Net(lambda _, x: (x @ x[0]) @ torch.addmv(x[0], x, x[1])), (4, 4)),
        (nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(2, 3, 2)), (1, 2, 5)),
    ],
)
def test_a_count_equals_a_real_step(model, shape):
    counted, real = Result(flopwatch.count(model, leaf(shape))), train(model, leaf(shape))
    assert counted.flops == real.flops
    assert counted.summary["flops_by_kind"] == real.summary["flops_by_kind"]
    assert counted.summary["time_ms"] is None
    assert Result(flopwatch.count(model, leaf(shape), backward=False)).flops == (
        real.flops[0],
        0,
        0,
    )


def test_spectral_norm_runs_its_hook_on_the_copy():
    model = nn.utils.spectral_norm(nn.Linear(4, 3))
    before = model.weight_u.clone()
    # Three products of the weight and a vector, and one of two vectors.
    forward = 2 * 5 * 4 * 3 + 3 * 2 * 4 * 3 + 2 * 3
    assert Result(flopwatch.count(model, leaf(5, 4))).flops == (forward, 2 * 2 * 5 * 4 * 3, 0)
    assert torch.equal(model.weight_u, before)


def test_a_tensor_parallel_model_counts_one_rank(fake_mesh):
    model = nn.Sequential(nn.Linear(8, 32), nn.Linear(32, 8))
    parallelize_module(model, fake_mesh, {"0": ColwiseParallel(), "1": RowwiseParallel()})
    layer = 2 * 5 * 8 * 32 // fake_mesh.size()
    assert Result(flopwatch.count(model, leaf(5, 8))).flops == (2 * layer, 4 * layer, 0)


def test_a_sharded_model_is_refused_with_the_cure(fake_mesh):
    with pytest.raises(RuntimeError, match="before sharding"):
        flopwatch.count(fully_shard(nn.Linear(8, 8), mesh=fake_mesh), leaf(5, 8))


def test_the_model_its_hooks_and_the_generators_are_untouched():
    outside = leaf(4, 4)

    def forward(s, x, scale):
        s.cache.append(x)
        return s.body(x @ outside) * random.random() * scale.item()

    model = Net(
        forward, body=nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()), cache=[]
    )
    model.body.register_forward_hook(lambda *_: pytest.fail("a user's hook ran"))
    x, before = leaf(3, 4), (random.getstate(), torch.get_rng_state().tolist())
    with pytest.warns(UserWarning, match="random numbers"):
        report = flopwatch.count(model, (x,), {"scale": torch.tensor(2.0)})
    assert Result(report).flops == (192, 384, 0)
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert model.cache == []
    assert model.body[1].num_batches_tracked == 0
    assert all(tensor.grad is None for tensor in (x, outside, *model.parameters()))


ROW = 2 * 4 * 4  # The FLOPs of one row in the layer of `rows_counted`.


def rows_counted(select, *inputs):
    """How many rows the count finds in `select(x, *inputs)`, where `x` has 8."""
    model = Net(lambda s, *args: s.layer(select(*args)), layer=nn.Linear(4, 4))
    forward, backward, _ = Result(flopwatch.count(model, (leaf(8, 4), *inputs))).flops
    assert backward == 2 * forward
    return forward / ROW


@pytest.mark.parametrize(
    "is_dropped",
    [
        lambda rate: torch.rand([]) < rate,
        lambda rate: not torch.empty(3).uniform_()[1] > rate,
    ],
)
def test_only_a_layer_drop_of_zero_or_one_has_a_count(is_dropped):
    def drop(rate):
        return lambda x: x[:1] if is_dropped(rate) else x

    assert (rows_counted(drop(0.0)), rows_counted(drop(1.0))) == (8, 1)
    with pytest.raises(RuntimeError, match="depends on its data"):
        rows_counted(drop(0.1))


@pytest.mark.parametrize("draw", [random.random, numpy.random.rand])
def test_a_layer_drop_from_outside_torch_gives_a_warning(draw):
    with pytest.warns(UserWarning, match="one draw only, so profile a real step"):
        rows_counted(lambda x: x[:1] if draw() < 0.1 else x)


def write_through_a_view(x, sizes):
    before = sizes * 1
    sizes[1:].add_(1)
    return x[: sizes.sum() + before[0] - before[1]]


def flip_many_times(x, sizes):
    for _ in range(1100):  # More than Python's recursion limit.
        sizes = sizes.flip(0)
    return x[: sizes[0]]


@pytest.mark.filterwarnings("error:flopwatch")
@pytest.mark.parametrize(
    ("select", "rows"),
    [
        (lambda x, sizes: x[: sizes.prod()], 6),
        (lambda x, sizes: x[: sum(sizes.tolist())], 5),
        (lambda x, sizes: x[: sizes.numpy().max()], 3),
        (lambda x, sizes: x[:2].repeat_interleave(sizes, dim=0), 5),
        (lambda x, sizes: x[torch.cat([sizes, sizes]).unique()], 2),
        (lambda x, sizes: x[torch.arange(8) >= sizes[0]], 6),
        (lambda x, sizes: x.masked_select(torch.arange(8)[:, None] < sizes[1]).view(-1, 4), 3),
        (lambda x, sizes: x[: int(x.new_ones(3).sum() + torch.tensor([1, 3])[1])], 6),
        (lambda x, sizes: x[: torch.empty(2, dtype=torch.long).copy_(sizes)[1]], 3),
        (write_through_a_view, 5),
        (flip_many_times, 2),
    ],
)
def test_sizes_come_from_a_real_input(select, rows):
    sizes = torch.tensor([2, 3])
    assert rows_counted(select, sizes) == rows
    assert sizes.tolist() == [2, 3]


def test_sizes_come_from_an_expanded_input():
    assert rows_counted(lambda x, sizes: x[: sizes.sum()], torch.tensor([1, 2]).expand(2, 2)) == 6


def test_a_product_that_gives_a_size_counts_once():
    model = Net(lambda _, x: x[: int((torch.ones(2, 3) @ torch.ones(3, 5))[0, 0])])
    assert Result(flopwatch.count(model, torch.ones(8))).flops == (2 * 2 * 3 * 5, 0, 0)


def write_data(x, sizes, _):
    sizes[0] = x.argmax()
    return x[: sizes.sum()]


def write_to_shared_memory(x, sizes, same_sizes):
    sizes += 1
    return x[: same_sizes.sum()]


@pytest.mark.parametrize(
    "select",
    [
        lambda x, *_: x[x[:, 0] > 0],
        lambda x, *_: x[: x.detach().numpy().argmax()],
        lambda x, *_: x.tensor_split(x.argmax(0))[0],
        lambda x, *_: x[: torch.randint(8, ())],
        lambda x, *_: x[: torch.empty(2, dtype=torch.long)[0]],
        lambda x, *_: x if torch.rand([]).mul_(4) < 1 else x[:1],
        lambda x, *_: x if torch.empty([]).uniform_(-1, 1) < 0 else x[:1],
        write_data,
        write_to_shared_memory,
    ],
)
def test_an_unknown_value_is_never_guessed(select):
    sizes = torch.tensor([2, 3])
    with pytest.raises(RuntimeError, match="depends on its data"):
        rows_counted(select, sizes, sizes[:])


def test_the_error_names_the_module_and_the_cure():
    experts = Net(lambda s, x: x[s.router(x).argmax(1) == 0], router=nn.Linear(4, 2))
    model = nn.Sequential(nn.Linear(4, 4), Net(lambda s, x: s.experts(x), experts=experts))
    with pytest.raises(RuntimeError, match=r"model\.1\.experts \(Net\) needs .* a real step"):
        flopwatch.count(model, leaf(8, 4))


def test_a_model_that_catches_the_error_gives_a_warning():
    def select(x):
        try:
            return x[x[:, 0] > 0]
        except RuntimeError:
            return x

    with pytest.warns(UserWarning, match=r"model \(Net\) .* caught the error"):
        rows_counted(select)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_module_that_casts_itself(dtype):
    def forward(s, x):
        return s.layer(x).sum() + s.layer.to(dtype)(x.to(dtype)).sum()

    model = Net(forward, layer=nn.Linear(4, 4))
    result = Result(flopwatch.count(model, leaf(8, 4)))
    assert result["model.layer"] == (2 * 8 * ROW, 4 * 8 * ROW, 0)
    assert model.layer.weight.dtype == torch.float32


def small_llama():
    config = transformers.LlamaConfig(
        vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=2
    )
    return transformers.LlamaModel(config)


def test_the_count_is_the_same_after_the_model_has_run():
    def forward(s, tokens):
        return s.probe(torch.cat(s.body(tokens, output_hidden_states=True).hidden_states))

    model, tokens = Net(forward, body=small_llama(), probe=nn.Linear(8, 5)), ids(1, 6)
    before = Result(flopwatch.count(model, tokens))
    real = train(model, tokens)
    assert before.flops == Result(flopwatch.count(model, tokens)).flops == real.flops


def test_a_key_value_cache_is_untouched():
    cache = transformers.DynamicCache()
    flopwatch.count(small_llama(), ids(1, 6), {"past_key_values": cache})
    assert cache.get_seq_length() == 0


def test_a_frozen_model_whose_inputs_require_gradients_runs_backward():
    model, tokens = small_llama().requires_grad_(False), ids(1, 6)
    model.enable_input_require_grads()
    real = profile(lambda: model(tokens).last_hidden_state.sum().backward(), model)
    assert real.flops[1] > 0
    assert Result(flopwatch.count(model, tokens)).flops == real.flops


def test_a_mask_without_padding_leaves_attention_causal():
    model, batch = small_llama(), {"input_ids": ids(1, 6), "attention_mask": ids(1, 6) + 1}
    real = profile(lambda: model(**batch).last_hidden_state.sum().backward(), model, causal="half")
    assert Result(flopwatch.count(model, kwargs=batch, causal="half")).flops == real.flops


def test_what_a_count_replaces_is_put_back():
    def replaced():
        is_fake = transformers.utils.import_utils.is_fake_tensor
        return torch.utils.swap_tensors, torch._subclasses.FakeTensor.numpy, is_fake

    before = replaced()
    with pytest.raises(RuntimeError, match="depends on its data"):
        rows_counted(lambda x: x[x > 0])
    assert replaced() == before


def test_bad_input():
    with pytest.raises(RuntimeError, match="depends on its data"):
        flopwatch.count(Net(lambda _, x: x[x > 0]), torch.ones(3))
    with pytest.raises(TypeError, match=r"needs a torch\.nn\.Module"):
        flopwatch.count(torch.sin, torch.ones(3))
    with pytest.raises(TypeError, match="unknown option output"):
        flopwatch.count(nn.ReLU(), torch.ones(3), output="run")
    assert Result(flopwatch.count(nn.Linear(3, 3), torch.ones(1, 3))).flops == (18, 18, 0)
