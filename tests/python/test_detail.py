"""Counts are exact in every step, and the rest comes from as many as the budget allows."""

import time

import flopwatch
import pytest
import torch
from compiling import Stack, block_flops, tokens
from support import FIRST_STEPS, NO_DETAIL, Net, Result, leaf, phases
from torch import nn


def run(model, work, steps, **options):
    lines = []
    with flopwatch.Profiler({"m": model}, blocks_every=1, **options) as profiler:
        profiler.on_step(lines.append)
        for number in range(steps):
            with profiler.step():
                work(number)
    return lines, Result(profiler.report())


def test_a_step_that_is_not_detailed_has_counts_and_the_times_of_modules():
    model = Stack()
    lines, result = run(
        model, lambda _: model(tokens()).sum().backward(), FIRST_STEPS + 2, max_overhead=NO_DETAIL
    )
    assert [line["is_detailed"] for line in lines] == [True] * FIRST_STEPS + [False] * 2
    last = lines[-1]
    assert phases(last) == (3 * block_flops(), 6 * block_flops(), 0)
    assert last["loop_ms"]["backward"] > 0
    assert last["blocks"]["m.blocks.1"]["backward_ms"] > 0
    assert last["device_ms"]["products"] is None
    assert last["roots"]["m"]["product_ms"] is None
    assert result.summary["detailed_steps"] == FIRST_STEPS - 1
    assert result.summary["device_ms"]["products"] > 0
    assert result.modules["m"]["product_ms"] > 0
    assert 0 < result.summary["overhead"] < 1


def test_every_step_can_be_detailed():
    model = Stack(depth=1)
    lines, _ = run(model, lambda _: model(tokens()), 3 * FIRST_STEPS, max_overhead=1)
    assert all(line["is_detailed"] for line in lines)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_blocks_in_a_graph_have_counts_in_every_step_and_times_from_the_detailed(backend):
    model = Stack()
    model.compile(backend=backend)
    lines, result = run(
        model, lambda _: model(tokens()).sum().backward(), FIRST_STEPS + 2, max_overhead=NO_DETAIL
    )
    block = lines[-1]["blocks"]["m.blocks.1"]
    assert phases(block)[:2] == result["m.blocks.1"][:2] == (block_flops(), 2 * block_flops())
    assert block["forward_ms"] is None
    assert lines[-1]["roots"]["m"]["forward_ms"] > 0
    assert result.modules["m.blocks.1"]["forward_ms"] > 0
    assert "blocks_untimed" not in result.warnings


@pytest.mark.parametrize("frozen", [(), (0,), (1, 2)])
def test_attention_is_counted_for_its_own_sizes_and_gradients_in_later_steps(frozen):
    def attend(number):
        parts = [leaf(1, 2, 3 + number % 11, 8) for _ in range(3)]
        # The same sizes come with other gradients in between.
        for index in frozen if number % 2 else ():
            parts[index].requires_grad_(False)
        nn.functional.scaled_dot_product_attention(*parts).sum().backward()

    lines, _ = run(nn.Identity(), attend, 44, max_overhead=NO_DETAIL)
    for number, line in enumerate(lines):
        product = 2 * 2 * (3 + number % 11) ** 2 * 8
        gradients = 4 - len(frozen) * (number % 2)
        assert phases(line)[:2] == (2 * product, gradients * product)


def test_a_rare_size_has_its_true_share_of_the_detail():
    """The slow size fills the detailed steps at the start, and is a tenth of the others."""
    flopwatch.register_rule("detail::wait", lambda inputs, _: inputs[0].numel())
    model = Net(lambda _, x: torch.ops.detail.wait(x), layer=nn.Linear(1, 1))
    sizes = [4 if number < FIRST_STEPS or number % 10 == 0 else 1 for number in range(640)]
    lines, result = run(model, lambda number: model(torch.ones(sizes[number])), len(sizes))
    assert not all(line["is_detailed"] for line in lines)
    # A product of the slow size takes 2 ms, and the other next to nothing.
    slow = [line for line in lines if line["is_detailed"] and line["forward_flops"] == 4]
    usual = sum(line["roots"]["m"]["product_ms"] for line in slow) / len(slow)
    share = sizes[1:].count(4) / len(sizes[1:])
    for ms in (result.modules["m"]["product_ms"], result.summary["device_ms"]["products"]):
        assert ms / usual == pytest.approx(share, abs=0.15)


@torch.library.custom_op("detail::wait", mutates_args=())
def _wait(x: torch.Tensor) -> torch.Tensor:
    if x.numel() > 1:
        time.sleep(0.002)
    return x.clone()


def test_a_row_of_products_has_all_its_calls_among_very_many_shapes():
    model = nn.Linear(2, 2, bias=False)
    inputs = [torch.ones(length, 2) for length in range(1, 3001)]
    with torch.no_grad():
        _, result = run(model, lambda _: [model(x) for x in inputs], 4, warmup_steps=0)
    rows = result.report["products"]
    assert {row["calls"] for row in rows[:-1]} == {1}
    assert rows[-1]["op"] == "(other)"
    assert sum(row["flops"] for row in rows) == 8 * sum(range(1, 3001))


@pytest.mark.parametrize("value", [0, -0.1, 1.5, float("nan"), float("inf"), "1%", None, True])
def test_a_budget_that_is_no_share_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="max_overhead must be a number above 0"):
        flopwatch.Profiler(nn.Linear(1, 1), max_overhead=value)
