"""The times of blocks inside one compiled graph. One block pauses, far above the noise."""

import gc
import itertools
import time

import pytest
import torch
from compiling import TOKENS, WIDTH, Hiding, Run, _product, aten, tokens
from support import Net
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error:.*flopwatch")

PAUSE_MS = 60
PRODUCTS = (aten.mm.default, aten.addmm.default)


@pytest.fixture(autouse=True)
def _no_other_pauses():
    gc.disable()
    yield
    gc.enable()


class Block(nn.Module):
    def __init__(self, between=torch.relu):
        super().__init__()
        self.up, self.down = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.between = between

    def forward(self, x):
        return self.down(self.between(self.up(x)))


def stack(forward=lambda m, x: m.blocks(x), between=torch.sin):
    return Net(forward, blocks=nn.Sequential(Block(), Block(between), Block()))


def _pausing(op):
    def run(x):
        time.sleep(PAUSE_MS / 1000)
        return op(x)

    return run


def backend(edit=lambda products: None):
    """It pauses at each sine and cosine. `edit` may change the nodes of the products."""

    def compile_part(graph, inputs):
        for node in graph.graph.nodes:
            if node.target in (aten.sin.default, aten.cos.default):
                node.target = _pausing(node.target)
        edit([node for node in graph.graph.nodes if node.target in PRODUCTS])
        graph.recompile()
        return make_boxed_func(graph.forward)

    return aot_autograd(fw_compiler=compile_part)


def train(model, compiler=None, **options):
    compiled = torch.compile(model, backend=compiler or backend(), fullgraph=True)
    return Run(model, lambda: compiled(tokens()).sum().backward(), **options)


def pauses(result, key, path="model.blocks"):
    """How many lie in each block."""
    times = [result.modules[f"{path}.{index}"][key] for index in range(3)]
    return [ms and int(ms // PAUSE_MS) for ms in times]


def assert_timed(result, path="model.blocks"):
    assert pauses(result, "forward_ms", path) == pauses(result, "backward_ms", path) == [0, 1, 0]
    assert why_untimed(result) is None


def why_untimed(result):
    found = [each for each in result.report["warnings"] if each["code"] == "blocks_untimed"]
    return found[0]["message"] if found else None


def assert_untimed(result, reason):
    assert reason in why_untimed(result)
    assert pauses(result, "forward_ms") == pauses(result, "backward_ms") == [None] * 3
    assert result.modules["model"]["forward_ms"] >= PAUSE_MS


def test_a_block_has_the_time_from_its_first_product_to_the_next_blocks():
    model = stack(lambda m, x: m.blocks(x.sin()).sin())
    result = train(model, blocks_every=1)
    assert_timed(result)
    assert result.modules["model.blocks.1"]["tflops_3x"] > 0
    assert min(result.modules["model"][key] for key in ("forward_ms", "backward_ms")) > 3 * PAUSE_MS
    # The order of the products is known only after the first step.
    times = [line["blocks"]["model.blocks.1"]["forward_ms"] for line in result.steps]
    assert [ms is None for ms in times] == [True, False, False]


def test_what_lies_between_the_blocks_and_a_head_is_the_models():
    model = stack(lambda m, x: m.head(m.blocks(m.embed(x).sin()).sin()))
    model.embed, model.head = nn.Linear(WIDTH, WIDTH, bias=False), nn.Linear(WIDTH, 3, bias=False)
    assert_timed(train(model))


def test_products_that_write_to_a_buffer_on_copies_of_their_weights():
    def as_inductor_under_autocast(products):
        for node in products:
            node.target = lambda a, b: torch.mm(a, b.clone(), out=a.new_empty(0))

    assert_timed(train(stack(), backend(as_inductor_under_autocast)))


def test_the_first_run_of_a_new_shape_is_timed():
    model, sizes = stack(), itertools.count(TOKENS)
    compiled = torch.compile(model, backend=backend(), dynamic=True)
    assert_timed(Run(model, lambda: compiled(tokens(next(sizes))).sum().backward()))


def test_models_that_share_a_graph_have_their_own_times():
    student, teacher = stack(), stack().requires_grad_(False)
    loss = torch.compile(lambda x: (student(x) - teacher(x.detach())).sum(), backend=backend())
    result = Run({"student": student, "teacher": teacher}, lambda: loss(tokens()).backward())
    assert_timed(result, "student.blocks")
    assert pauses(result, "forward_ms", "teacher.blocks") == [0, 1, 0]
    assert result.modules["teacher"]["backward_ms"] == 0
    assert result.summary["forward_ms"] > 2 * PAUSE_MS


def test_a_custom_op_between_a_blocks_products_is_that_blocks():
    @torch.library.custom_op("test_graph_times::mix", mutates_args=())
    def mix(x: torch.Tensor) -> torch.Tensor:
        time.sleep(PAUSE_MS / 1000)
        return x @ torch.eye(WIDTH)

    mix.register_fake(torch.empty_like)
    mix.register_autograd(lambda context, gradient: mix(gradient))
    assert_timed(train(stack(between=mix)))

    model = stack(lambda m, x: m.head(m.blocks(x)), between=torch.relu)
    model.head = nn.Linear(WIDTH, 3, bias=False)
    model.blocks[2].forward = lambda x, block=model.blocks[2]: mix(block.up(x))
    compiled = torch.no_grad(torch.compile(model, backend=backend(), fullgraph=True))
    assert pauses(Run(model, lambda: compiled(tokens())), "forward_ms") == [0, 0, 1]

    # At a block's start, its time would go to the block before.
    model = stack(between=torch.relu)
    model.blocks[1].register_forward_pre_hook(lambda block, inputs: mix(inputs[0]))
    assert_untimed(train(model), "does not begin with")


def test_a_checkpoint_around_the_graph_shows_each_blocks_recompute():
    model = stack()
    compiled = torch.compile(model, backend=backend())
    result = Run(
        model, lambda: checkpoint(compiled, tokens(), use_reentrant=False).sum().backward()
    )
    assert_timed(result)
    assert pauses(result, "recompute_ms") == [0, 1, 0]


def _fuse_one(products):
    products[2].target = _product


def _add_one(products):
    products[-1].target = lambda a, b: (torch.mm(a, b), torch.mm(a, b))[1]


def _pad_one(products):
    products[2].target = lambda a, b: torch.mm(torch.cat([a, a]), b)[: len(a)]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [(_fuse_one, "replaced"), (_add_one, "more products"), (_pad_one, "resized")],
)
def test_other_products_than_the_replays_leave_times_null(edit, reason):
    assert_untimed(train(stack(), backend(edit), steps=2), reason)


def test_a_graph_that_dispatches_nothing_leaves_times_null():
    assert "do not reach" in why_untimed(train(stack(), Hiding()))


def test_a_first_run_that_is_no_warm_up_leaves_times_null():
    model = stack()
    compiled = torch.compile(model, backend=backend())
    compiled(tokens()).sum().backward()
    result = Run(model, lambda: compiled(tokens()).sum().backward(), warmup_steps=0)
    assert_untimed(result, "first run")


def test_blocks_that_change_places_leave_times_null():
    def hoist(products):
        """The second block's first product, with its transposed weight, comes first."""
        if len(products) == 6:
            products[0].prepend(products[2].args[1])
            products[0].prepend(products[2])

    model = stack(lambda m, x: sum(block(x) for block in m.blocks))
    assert_timed(train(model, steps=2))
    torch.compiler.reset()
    assert_untimed(train(model, backend(hoist), steps=2), "moved")


def test_a_product_of_the_model_may_move_into_a_block():
    def sink(products):
        """The gradient of the head's weight comes in the midst of the second block's."""
        if len(products) == 14:
            head = next(node for node in products if 3 in node.meta["val"].shape)
            for node in reversed([head, *_descendants(head)]):
                products[7].append(node)

    model = stack(lambda m, x: m.head(m.blocks(x)))
    model.head = nn.Linear(WIDTH, 3, bias=False)
    assert_timed(train(model, backend(sink)))


def _descendants(node):
    users = [user for user in node.users if user.op != "output"]
    return [each for user in users for each in (user, *_descendants(user))]


def test_a_block_without_products_leaves_times_null():
    model = stack()
    model.blocks[1].up = model.blocks[1].down = nn.Identity()
    assert_untimed(train(model, steps=2, blocks=[Block]), "does not begin with")
