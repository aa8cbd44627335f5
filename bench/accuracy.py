"""Counts small cases with flopwatch and its peers, against totals from arithmetic."""

import os
from collections.abc import Callable

import flopwatch
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

Step = Callable[[], object]
LINEAR = 2 * 5 * 8 * 8


def leaf(*shape: int) -> torch.Tensor:
    return torch.randn(shape, requires_grad=True)


def training(call: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Step:
    return lambda: call(*inputs).sum().backward()


def cases() -> dict[str, tuple[int, Step]]:
    """Forward, backward and recompute together."""
    linear, frozen = nn.Linear(8, 8), nn.Linear(8, 8).requires_grad_(False)
    lstm, heads = nn.LSTM(8, 4), leaf(1, 2, 6, 4)
    return {
        "linear layer": (3 * LINEAR, training(linear, leaf(5, 8))),
        "frozen layer": (2 * LINEAR, training(frozen, leaf(5, 8))),
        "checkpointed layer": (
            4 * LINEAR,
            training(lambda x: checkpoint(linear, x, use_reentrant=True), leaf(5, 8)),
        ),
        "attention on a CPU": (
            3 * 2 * 2 * 6 * 6 * (4 + 4),
            training(functional.scaled_dot_product_attention, heads, heads, heads),
        ),
        "grouped convolution": (
            3 * 2 * (4 * 4) * (8 * 2 * 3 * 3),
            training(nn.Conv2d(8, 8, 3, groups=4), leaf(1, 8, 6, 6)),
        ),
        "LSTM, forward": (2 * 5 * 4 * 4 * (8 + 4), lambda: lstm(leaf(5, 1, 8))),
        "matrix times vector": (2 * 5 * 8, lambda: torch.mv(leaf(5, 8), leaf(8))),
    }


def by_flopwatch(step: Step) -> int:
    with flopwatch.Profiler({}) as profiler, profiler.step():
        step()
    return int(sum(profiler.report().to_dict()["summary"]["flops_by_kind"].values()))


def by_counter_mode(step: Step) -> int:
    with FlopCounterMode(display=False) as counter:
        step()
    return int(counter.get_total_flops())


def by_profiler(step: Step) -> int:
    with torch.profiler.profile(with_flops=True) as profiler:
        step()
    return int(sum(event.flops for event in profiler.key_averages()))


def main() -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it prints two lines for each case.
    print("| case | by arithmetic | flopwatch | FlopCounterMode | torch.profiler |")
    print("|---|--:|--:|--:|--:|")
    for name, (expected, step) in cases().items():
        counts = [count(step) for count in (by_flopwatch, by_counter_mode, by_profiler)]
        cells = (f"{n:,}" if n == expected else f"**{n:,}**" for n in (expected, *counts))
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
