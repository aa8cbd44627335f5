"""Custom autograd Functions: which are flagged, and the phases of fused losses."""

import flopwatch
import numpy as np
import pytest
import torch
from support import Net, Result, flops_of, leaf, profile
from torch import distributed, nn


def function(forward, backward=lambda ctx, gradient: gradient, name="Fused"):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(name, (torch.autograd.Function,), methods)


def square_into(out, x):
    """A kernel that never reaches the dispatcher."""
    np.matmul(x.detach().numpy(), x.detach().numpy(), out=out.numpy())
    return out


def reduced(x):
    distributed.all_reduce(x)
    return x


def gathered(x):
    out = x.new_empty(2 * len(x), *x.shape[1:])
    distributed.all_gather(list(out.chunk(2)), x)
    return out


@pytest.mark.parametrize(
    "forward",
    [
        lambda ctx, x: square_into(torch.empty_like(x), x),
        lambda ctx, x: square_into(torch.zeros(3, 3), x),
        lambda ctx, x: square_into(x.new_empty(3, 3), x).t().contiguous().add_(1),
        lambda ctx, x: torch.from_numpy(x.detach().numpy() @ np.eye(3, dtype="float32")) * 2,
        lambda ctx, x: torch.from_dlpack(x.detach().numpy() @ np.eye(3, dtype="float32")),
        lambda ctx, x: square_into(torch.empty(3, 3), x) @ x,
        lambda ctx, x: square_into(torch.zeros(3, 3), x).double().float() * 2,
        lambda ctx, x: square_into(torch.empty(3, 3), x).relu_(),
        lambda ctx, x: square_into(torch.empty(0).resize_(3, 3), x),
        lambda ctx, x: reduced(square_into(torch.empty(3, 3), x)),
    ],
)
def test_a_result_from_an_unseen_kernel_is_flagged_in_every_step(forward, fake_mesh):
    opaque = function(forward)
    model = Net(lambda s, x: s.other(s.fused(x)), other=nn.Linear(3, 3))
    model.fused = Net(lambda _, x: opaque.apply(x))
    result = profile(lambda: model(leaf(3, 3)), model, warmup_steps=2)
    assert result.uncounted == {"Fused": 1}
    sources = {path: row["flops_source"] for path, row in result.modules.items()}
    assert result.summary["flops_source"] == sources["model.fused"] == "incomplete"
    assert sources["model.other"] == "observed"


@pytest.mark.parametrize(
    "forward",
    [
        lambda ctx, x: x.sin(),
        lambda ctx, x: x.view_as(x),
        lambda ctx, x: torch.empty_like(x).copy_(x),
        lambda ctx, x: torch.mul(x, torch.tensor(2.0), out=torch.empty(3, 3)),
        lambda ctx, x: torch.zeros_like(x).add_(x),
        lambda ctx, x: torch.cat([torch.empty(0, 3), x]),
        lambda ctx, x: torch.addmm(torch.empty(3, 3), x, x, beta=0),
        lambda ctx, x: torch.nn.grad.conv1d_weight(x[None], (3, 3, 1), x[None]),
        lambda ctx, x: (y := x.clone(), y[0].zero_())[0],
        lambda ctx, x: (x * torch.from_numpy(np.ones(3)), torch.zeros(1)),
        lambda ctx, x: reduced(x.clone()),
        lambda ctx, x: gathered(x),
        lambda ctx, x: torch.empty(3, 3, dtype=torch.float8_e4m3fn),
        lambda ctx, x: function(lambda ctx, x: torch.empty_like(x), name="RMSNormFn").apply(x),
    ],
)
def test_a_result_from_ops_collectives_casts_and_norms_is_not(forward, fake_mesh):
    harmless = function(forward)
    result = profile(lambda: harmless.apply(leaf(3, 3)), warmup_steps=1)
    assert (result.uncounted, result.summary["flops_source"]) == ({}, "observed")


@pytest.mark.parametrize(
    ("name", "is_flagged"),
    [
        ("FusedLayerNormAffineFunction", False),
        ("_ToFloat8ConstrFunc", False),
        ("SwiGLUFunction", False),
        ("FusedQKVRoPEFunc", False),
        ("_SeqAllToAll", False),
        ("QuantizedMatMul", True),
        ("_LayerNormLinear", True),
        ("LinearCrossEntropyFunction", True),
        ("Float8Matmul", True),
    ],
)
def test_a_name_clears_a_function_only_if_it_names_no_product(name, is_flagged):
    opaque = function(lambda ctx, x: torch.empty_like(x), name=name)
    assert (name in profile(lambda: opaque.apply(leaf(3))).uncounted) == is_flagged


def test_an_unseen_kernel_may_unpack_quantised_weights_for_a_product():
    lora = function(lambda ctx, x, packed: x @ square_into(torch.empty(3, 3), x))
    mask = torch.ones(5, 1, dtype=torch.uint8)
    assert flops_of(lambda: lora.apply(torch.ones(3, 3), nn.Parameter(mask, False))) == (54, 0, 0)
    assert profile(lambda: lora.apply(torch.ones(3, 3), mask)).uncounted == {"Fused": 1}


def test_no_name_clears_a_function_that_takes_a_weight_matrix_and_activations():
    mlp = function(lambda ctx, x, weight: torch.empty_like(x), name="SwiGLUFunction")
    assert profile(lambda: mlp.apply(leaf(3, 3), nn.Linear(3, 3).weight)).uncounted


@pytest.mark.parametrize("name", ["Fused", "_OperationFuserAutogradFunction"])
@pytest.mark.parametrize("order", [1, -1], ids=["norm first", "product first"])
def test_a_verdict_holds_for_one_kind_of_arguments(name, order):
    def forward(ctx, x, weight):
        ctx.is_norm = weight.dim() == 1
        return x * weight if ctx.is_norm else square_into(torch.empty(3, 3), weight)

    def backward(ctx, gradient):
        return gradient * 2 if ctx.is_norm else square_into(torch.empty(3, 3), gradient), None

    fuse = function(forward, backward, name).apply
    weights = [nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3, 3))][::order]
    result = profile(
        lambda: fuse(fuse(leaf(3, 3), weights[0]), weights[1]).sum().backward(), warmup_steps=2
    )
    assert result.uncounted == {name: 1, f"{name}Backward": 1}


@pytest.mark.parametrize(
    ("plain", "multiplying"), [([], [torch.ones(3)]), ("", "linear"), (False, True)]
)
def test_lists_strings_and_flags_tell_kinds_apart(plain, multiplying):
    fuse = function(lambda ctx, x, mode: square_into(torch.empty(3, 3), x) if mode else x * 2).apply
    result = profile(lambda: fuse(fuse(leaf(3, 3), plain), multiplying), warmup_steps=1)
    assert result.uncounted == {"Fused": 1}


def test_the_function_that_torch_makes_for_a_counted_op_is_not_flagged():
    @torch.library.custom_op("test_functions::kernel", mutates_args=())
    def kernel(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x)

    kernel.register_autograd(lambda ctx, gradient: kernel(gradient))
    flopwatch.register_rule("test_functions::kernel", lambda *_: 7)
    assert flops_of(lambda: kernel(leaf(3, 3))) == (7, 7, 0)


def test_a_call_without_tokens_gives_no_verdict():
    opaque = function(lambda ctx, x: torch.empty_like(x))
    assert profile(lambda: [opaque.apply(leaf(n, 3)) for n in (0, 3)]).uncounted == {"Fused": 1}


def test_backward_is_judged_by_itself_and_after_the_warm_up():
    late = function(lambda ctx, x: x @ x, lambda ctx, g: square_into(torch.empty(3, 3), g))
    sources = []
    with flopwatch.Profiler({}) as profiler:
        profiler.on_step(lambda line: sources.append(line["flops_source"]))
        for step in range(5):
            with profiler.step():
                if step >= 3:
                    late.apply(leaf(3, 3)).sum().backward()
    assert sources == ["observed"] * 3 + ["incomplete"] * 2
    assert Result(profiler.report()).uncounted == {"FusedBackward": 1}


@pytest.mark.parametrize("direction", ["Fused", "FusedBackward"])
def test_a_function_that_changes_its_ways_is_found_by_a_survey(direction):
    def unseen_if(name, x):
        is_unseen = step >= 2 and len(x) == 3 and name == direction
        return square_into(torch.empty(3, 3), x) if is_unseen else x * 2

    fuse = function(lambda _, x: unseen_if("Fused", x), lambda _, g: unseen_if("FusedBackward", g))
    sources = []
    with flopwatch.Profiler({}) as profiler:
        profiler.on_step(lambda line: sources.append(line["flops_source"]))
        for step in range(5):  # noqa: B007
            with profiler.step():
                for size in (2, 3):
                    fuse.apply(leaf(size, size)).sum().backward()
    assert sources == ["observed"] * 2 + ["incomplete"] * 3
    assert list(Result(profiler.report()).uncounted) == [direction]


def test_judging_leaves_a_function_as_it_was():
    def fail(ctx, x):
        raise KeyError("mine")

    base = function(lambda ctx, x: x.sin())
    child, failing, before = type("Child", (base,), {}), function(fail), dict(vars(base))
    with flopwatch.Profiler({}) as profiler, profiler.step():
        child.apply(base.apply(leaf(1)))
        with pytest.raises(KeyError, match="mine"):
            failing.apply(leaf(1))
    assert (dict(vars(base)), "forward" in vars(child), failing.forward) == (before, False, fail)
    assert "__init__" not in vars(torch.autograd.function.BackwardCFunction)


TOKENS, WIDTH = 8, 4


def loss_flops(forward, backward, words=12, dtype=torch.float32):
    """In products of the logits' size."""
    loss, head = function(forward, backward), nn.Linear(WIDTH, words, bias=False)
    model = Net(lambda s, x: loss.apply(x, s.head.weight), head=head)
    result = profile(lambda: model(leaf(TOKENS, WIDTH, dtype=dtype)).sum().backward(), model)
    assert result.flops[0] > 0
    assert not result.uncounted
    return tuple(flops / (2 * TOKENS * WIDTH * words) for flops in result.flops)


@pytest.mark.parametrize("words", [12, WIDTH])
def test_logits_that_are_computed_again_in_pieces_are_recompute(words):
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return torch.cat([piece.float() @ weight.T for piece in x.chunk(2)]).sum()

    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        scores = torch.cat([piece.float() @ weight.T for piece in x.chunk(2)]).softmax(-1)
        return (scores @ weight).to(x.dtype), scores.T @ x.float()

    assert loss_flops(forward, backward, words, torch.float64) == (1, 2, 1)


@pytest.mark.parametrize("words", [12, WIDTH])
def test_gradients_that_are_computed_in_forward_are_backward(words):
    def forward(ctx, x, weight):
        of_weight, of_pieces = torch.zeros_like(weight), []
        for piece in x.chunk(2):
            scores = (piece @ weight.T).softmax(-1)
            of_pieces.append(scores @ weight)
            of_weight.addmm_(scores.T, piece)
        ctx.save_for_backward(torch.cat(of_pieces), of_weight)
        return scores.sum()

    assert loss_flops(forward, lambda ctx, gradient: ctx.saved_tensors, words) == (1, 2, 0)


def test_so_they_are_under_autocast_and_all_are_the_heads():
    def forward(ctx, x, weight):
        for piece in x.chunk(2):
            scores = piece @ weight.T
            gradients = scores @ weight, scores.T @ piece
        ctx.save_for_backward(gradients[0].repeat(2, 1), gradients[1])
        return scores.sum()

    loss, head = function(forward, lambda ctx, _: ctx.saved_tensors), nn.Linear(WIDTH, 12)
    step = torch.autocast("cpu")(lambda x: loss.apply(x, head.weight))
    result = profile(lambda: step(leaf(TOKENS, WIDTH)).backward(), head)
    assert result["model"] == (2 * TOKENS * WIDTH * 12, 4 * TOKENS * WIDTH * 12, 0)


@pytest.mark.parametrize(("is_loss", "phases"), [(True, (1, 2, 1)), (False, (1, 3, 0))])
def test_on_a_gathered_weight_only_a_loss_repeats_by_its_sizes(is_loss, phases):
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        scores = x @ weight.clone().T
        return scores.sum(-1) if is_loss else scores

    def backward(ctx, gradient):
        x, weight = (each.clone() for each in ctx.saved_tensors)
        scores = x @ weight.T
        return scores @ weight, scores.T @ x

    assert loss_flops(forward, backward) == phases


def test_the_gradient_through_a_square_weight_that_is_cast_column_major_is_no_recompute():
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return (x.double() @ weight.double().T).float()

    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        cast = weight.T.to(torch.double, memory_format=torch.contiguous_format).T
        return (gradient.double() @ cast).float(), gradient.T @ x

    assert loss_flops(forward, backward, WIDTH) == (1, 2, 0)


def test_a_codebook_with_a_straight_through_gradient_stays_forward():
    def forward(ctx, x, weight):
        return (x @ weight.T).softmax(-1) @ weight

    assert loss_flops(forward, lambda ctx, gradient: (gradient, None)) == (2, 0, 0)


def test_the_gradient_through_a_symmetric_weight_is_no_recompute():
    def forward(ctx, x, weight):
        ctx.save_for_backward(weight)
        return x @ weight

    def backward(ctx, gradient):
        return gradient @ ctx.saved_tensors[0], None

    assert loss_flops(forward, backward, WIDTH) == (1, 1, 0)
