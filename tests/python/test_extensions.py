"""The user's own rules, and what is reported as uncounted."""

from types import SimpleNamespace

import flopwatch
import pytest
import torch
from support import Net, Result, leaf, profile, train
from torch import nn
from torch.utils.checkpoint import checkpoint


def name_of(op):
    return op.default._schema.name


def test_an_unknown_op_is_uncounted_unless_products_are_counted_in_it(define_op):
    with flopwatch.Profiler({}) as profiler:
        with profiler.step():
            pass
        opaque = define_op("opaque(Tensor x) -> Tensor", torch.sin)
        plain = define_op("plain(Tensor x) -> Tensor", lambda x: x @ x)
        with profiler.step():
            plain(opaque(opaque(torch.ones(3, 3))))
    result = Result(profiler.report())
    assert result.uncounted == {name_of(opaque): 2}
    assert result.flops == (2 * 27, 0, 0)


@pytest.mark.parametrize("name", ["rms_norm_fwd", "dequantize_4bit", "fused_rope", "all_reduce"])
def test_an_op_that_is_named_as_a_norm_a_cast_or_a_collective_is_not_listed(define_op, name):
    op = define_op(f"{name}(Tensor x) -> Tensor", torch.sin)
    assert profile(lambda: op(torch.ones(3))).uncounted == {}


def test_a_composite_op_marks_the_steps_in_which_it_can_no_longer_be_seen():
    with torch.library._scoped_library("test_composite", "DEF") as library:
        library.define("opaque(Tensor x) -> Tensor")
        library.impl("opaque", torch.empty_like, "CompositeImplicitAutograd")
        result = profile(lambda: torch.ops.test_composite.opaque(torch.ones(3)), warmup_steps=1)
    assert result.uncounted == {"test_composite::opaque": 1}
    assert result.summary["flops_source"] == "incomplete"


@pytest.mark.parametrize(
    ("attributes", "stored"),
    [({"ds_numel": 24}, 0), ({"quant_state": SimpleNamespace(shape=torch.Size([6, 4]))}, 12)],
)
def test_sharded_and_packed_parameters_have_their_true_number(attributes, stored):
    layer = nn.Linear(4, 6)
    layer.weight.data = torch.empty(stored)
    vars(layer.weight).update(attributes)
    assert profile(lambda: None, layer).modules["model"]["parameters"] == 24 + 6


def test_a_rule_gets_inputs_and_outputs(define_op):
    op = define_op(
        "kernel(Tensor x, int[] sizes, str? mode=None) -> (Tensor, int)",
        lambda x, sizes, mode=None: (x @ x, 5),
    )
    flopwatch.register_rule(
        name_of(op),
        lambda ins, outs: flopwatch.Work(ins[0].numel() * ins[1][1] + outs[1], "attention"),
    )
    model = Net(lambda _, x: op(x, [1, 100])[0])
    result = profile(lambda: model(torch.ones(3, 3)), model)
    assert result["model"] == (905, 0, 0)
    assert result.summary["flops_by_kind"]["attention"] == 905
    assert Result(flopwatch.count(model, torch.ones(3, 3))).flops == (905, 0, 0)


@pytest.mark.parametrize(
    "rule", [lambda ins, outs: {}[ins[0].numel()], lambda *_: -1, lambda *_: "many"]
)
def test_a_broken_rule_gives_one_warning_and_training_goes_on(define_op, rule):
    op = define_op("kernel(Tensor x) -> Tensor", torch.neg)
    flopwatch.register_rule(name_of(op), rule)

    def run():
        with flopwatch.Profiler({}) as profiler:
            for size in (1, 2, 3):
                with profiler.step():
                    assert op(torch.ones(size)).sum() == -size
        return Result(profiler.report())

    with pytest.warns(UserWarning, match=f"the rule for {name_of(op)} failed") as caught:
        result = run()
    assert len(caught) == 1
    assert result.uncounted == {name_of(op): 1}


def test_add_flops_in_a_custom_function():
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            flopwatch.add_flops(100)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            flopwatch.add_flops(flopwatch.Work(250, "convolution", torch.bfloat16))
            return gradient

    result = train(nn.Sequential(nn.Identity(), Net(lambda _, x: Kernel.apply(x))), leaf(1))
    assert result["m.1"] == (100, 250, 0)
    assert result.uncounted == {}


@pytest.fixture
def fused():
    """A new type for each test, since a rule lasts as long as the process."""

    class Fused(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(4, 4)

        def forward(self, x, factor=1):
            y = self.inner(x)
            return y.sin(), y.cos()

    return Fused


def test_a_module_rule_replaces_forward_and_gives_backward(fused):
    flopwatch.register_module_rule(
        fused, lambda module, args, kwargs, output: len(args[0]) * kwargs["factor"], backward=2.5
    )
    model = Net(
        lambda s, x: sum(s.layer(s.first(x), factor=100)),
        first=nn.Linear(4, 4),
        layer=type("Subclass", (fused,), {})(),
    )
    x, first = leaf(3, 4), 2 * 3 * 4 * 4
    result = train(model, x)
    assert result["m.layer"] == (300, 750, 0)
    assert result["m.layer.inner"] == (0, 0, 0)
    assert result["m.first"] == (first, 2 * first, 0)
    assert profile(lambda: model(x), {"m": model})["m.layer"] == (300, 0, 0)
    assert Result(flopwatch.count(model, x))["model.layer"] == (300, 750, 0)
    for reentrant in (True, False):
        with torch.utils.checkpoint.set_checkpoint_early_stop(False):
            result = profile(
                lambda r=reentrant: checkpoint(model, x, use_reentrant=r).sum().backward(),
                {"m": model},
            )
        assert result["m.layer"] == (300, 750, 300)


def test_the_outermost_module_rule_wins(fused):
    outer = type("Outer", (nn.Sequential,), {})
    flopwatch.register_module_rule(fused, lambda *_: 1000)
    flopwatch.register_module_rule(outer, lambda *_: 7)
    model = outer(fused())
    assert profile(lambda: model(leaf(3, 4))[0].sum().backward(), model).flops == (7, 14, 0)


def test_a_broken_module_rule_leaves_what_was_seen(fused):
    flopwatch.register_module_rule(fused, lambda *_: 1 // 0)
    model = fused()
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        result = profile(lambda: model(leaf(3, 4))[0].sum().backward(), model)
    assert result.flops == (96, 192, 0)
    assert result.uncounted == {"Fused": 1}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: flopwatch.register_rule("gemm", max), ValueError, "namespace::op"),
        (
            lambda: flopwatch.register_rule("aten::linear.out", max),
            ValueError,
            "without an overload",
        ),
        (lambda: flopwatch.register_rule("aten::einsum", max), ValueError, "composite"),
        (lambda: flopwatch.register_rule("a::b", 3), TypeError, "callable"),
        (lambda: flopwatch.register_module_rule(nn.ReLU(), max), TypeError, "subclass"),
        (lambda: flopwatch.register_module_rule(nn.ReLU, max, backward=-1), ValueError, "factor"),
        (lambda: flopwatch.add_flops(0.5), TypeError, "integer"),
        (lambda: flopwatch.Work(1, "fft"), ValueError, "kind"),
        (lambda: flopwatch.scope(3), TypeError, "name or a module"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
