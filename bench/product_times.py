"""Compares the times of products with torch.profiler's, on a compute-bound step."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext

import flopwatch
import torch
from torch import nn

TOLERANCE = 0.05
Times = defaultdict[tuple[str, tuple[int, ...]], float]


def times_in_trace(trace: torch.profiler.profile, steps: int, on_gpu: bool) -> Times:
    times: Times = defaultdict(float)
    for event in trace.events():
        if event.name in ("aten::mm", "aten::addmm"):
            left, right = [shape for shape in event.input_shapes if len(shape) == 2][-2:]
            microseconds = event.device_time_total if on_gpu else event.cpu_time_total
            times[event.name, (*left, right[1])] += microseconds / 1000 / steps
    return times


def times_by_flopwatch(model: nn.Module, step: Callable[[], None], steps: int) -> Times:
    with flopwatch.Profiler(model, warmup_steps=0) as profiler:
        for _ in range(steps):
            with profiler.step():
                step()
    times: Times = defaultdict(float)
    for row in profiler.report().to_dict()["products"]:
        if row["ms"] is None:
            sys.exit("this timer gives products no times; see `flopwatch doctor`")
        times[row["op"], tuple(row["shape"])] += row["ms"]
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--width", type=int, help="default: 512 on a CPU, 4096 on a GPU")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    on_gpu = torch.device(arguments.device).type == "cuda"
    width, steps = arguments.width or (4096 if on_gpu else 512), arguments.steps

    model = nn.Sequential(
        *(
            nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for _ in range(2)
        )
    ).to(arguments.device)
    x = torch.randn(2 * width, width, device=arguments.device, requires_grad=True)

    def step() -> None:
        model(x).sum().backward()

    for _ in range(3):
        step()
    # On a CPU both watch the very same steps, so the machine's noise cancels. A GPU has one CUPTI,
    # which torch.profiler keeps once it has used it.
    trace = torch.profiler.profile(record_shapes=True)
    with nullcontext() if on_gpu else trace:
        ours = times_by_flopwatch(model, step, steps)
    if on_gpu:
        with trace:
            for _ in range(steps):
                step()
            torch.cuda.synchronize()
    theirs = times_in_trace(trace, steps, on_gpu)

    print(f"{'ms per step':36} {'flopwatch':>10} {'torch':>10} {'ratio':>7}")
    rows = [(f"{op} {list(shape)}", ours[op, shape], ms) for (op, shape), ms in theirs.items()]
    total, expected = sum(ours.values()), sum(theirs.values())
    for name, own, other in [*sorted(rows), ("all", total, expected)]:
        print(f"{name:36} {own:10.3f} {other:10.3f} {own / other:7.3f}")
    return int(abs(total / expected - 1) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
