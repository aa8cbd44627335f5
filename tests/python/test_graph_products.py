"""The times of products inside a compiled graph. Those that read one weight pause."""

import time

import flopwatch
import pytest
import torch
from compiling import TOKENS, WIDTH, Run, _product, tokens
from support import Net
from test_graph_times import PAUSE_MS, _add_one, _fuse_one, backend, stack

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*previously registered kernel", "ignore:Warning only"
)


@pytest.fixture
def model():
    model = stack(between=torch.relu)
    slow = model.blocks[1].down.weight

    def mm(a, b, out=None):
        if b.data_ptr() == slow.data_ptr():
            time.sleep(PAUSE_MS / 1000)
        return _product(a, b) if out is None else out.copy_(_product(a, b))

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mm", mm, "CPU")
        library.impl("mm.out", mm, "CPU")
        yield model


def pauses_by_row(result):
    """Rows without a pause are left out."""
    rows = result.report["products"]
    found = {(row["module"], row["phase"], *row["shape"]): row["ms"] // PAUSE_MS for row in rows}
    return {key: count for key, count in found.items() if count}


def into_buffers(products):
    for node in products:
        node.target = lambda a, b: torch.mm(a, b, out=a.new_empty(len(a), b.shape[1]))


@pytest.mark.parametrize("edit", [lambda products: None, into_buffers])
@pytest.mark.parametrize("is_whole", [True, False])
def test_each_product_has_its_own_time(model, is_whole, edit):
    for part in [model] if is_whole else model.blocks:
        part.compile(backend=backend(edit))
    result = Run(model, lambda: (model(tokens()) + model(tokens())).sum().backward())
    assert pauses_by_row(result) == {
        ("model.blocks.*.down", phase, TOKENS, WIDTH, WIDTH): 2 for phase in ("forward", "backward")
    }
    blocks = [result.modules[f"model.blocks.{index}"]["product_ms"] for index in range(3)]
    assert [ms // PAUSE_MS for ms in blocks] == [0, 4, 0]
    assert result.summary["device_ms"]["products"] // PAUSE_MS == 4
    assert sum(row["calls"] for row in result.report["products"]) == 2 * 6 * 3


@pytest.mark.parametrize("edit", [_fuse_one, _add_one])
def test_more_or_fewer_products_of_a_shape_leave_its_times_null(model, edit):
    model.compile(backend=backend(edit))
    with torch.no_grad():
        result = Run(model, lambda: model(tokens()))
    assert [row["ms"] for row in result.report["products"]] == [None, None]
    assert result.summary["device_ms"]["products"] is None


def test_a_fused_outer_product_has_no_time_and_leaves_the_sum_known(model):
    def fuse_outer_products(products):
        for node in products:
            if node.args[0].meta["val"].shape[1] == 1:
                node.target = _product

    model.compile(backend=backend(fuse_outer_products))
    result = Run(model, lambda: model(tokens(1)).sum().backward())
    untimed = [row["shape"] for row in result.report["products"] if row["ms"] is None]
    assert untimed == [[WIDTH, 1, WIDTH]] * 2
    assert result.summary["device_ms"]["products"] // PAUSE_MS == 2


@pytest.mark.parametrize("has_rule", [True, False])
def test_a_custom_op_has_the_time_of_its_products(model, has_rule):
    weight = model.blocks[1].down.weight.detach()

    @torch.library.custom_op(f"test_graph_products::mix_{has_rule}", mutates_args=())
    def mix(x: torch.Tensor) -> torch.Tensor:
        return x @ weight

    mix.register_fake(torch.empty_like)
    if has_rule:
        flopwatch.register_rule(f"test_graph_products::mix_{has_rule}", lambda *_: 100)
    net = Net(lambda m, x: mix(x))
    net.compile(backend=backend())
    result = Run(net, lambda: net(tokens().detach()))
    assert [row["ms"] // PAUSE_MS for row in result.report["products"]] == [1]
