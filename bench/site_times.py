"""Compares the sampled times of four kinds of function with a clock around each."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable

import flopwatch
import torch


def plain_python() -> None:
    total = 0
    for number in range(100_000):
        total += number * number


def waiting() -> None:
    time.sleep(0.012)


def one_call_into_c() -> None:
    sorted(range(200_000), reverse=True)


def small_ops() -> None:
    x = torch.ones(8)
    for _ in range(1_500):
        x.neg_()


FUNCTIONS: tuple[Callable[[], None], ...] = (plain_python, waiting, one_call_into_c, small_ops)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    torch.set_num_threads(1)
    model, batch = torch.nn.Linear(512, 512), torch.ones(256, 512)
    clock: Counter[str] = Counter()

    def timed(function: Callable[[], None]) -> None:
        start = time.perf_counter_ns()
        function()
        clock[function.__name__] += time.perf_counter_ns() - start

    with flopwatch.Profiler(model, warmup_steps=0) as profiler:
        for _ in range(steps):
            timed(waiting)
            timed(plain_python)
            with profiler.step():
                loss = model(batch).sum()
                timed(one_call_into_c)
                timed(small_ops)
                loss.backward()
    report = profiler.report().to_dict()
    sampled = {site["function"]: site["ms"] for site in report["sites"]}
    period = report["summary"]["time_ms"] + report["summary"]["gap_ms"]
    misses = 0
    for function in FUNCTIONS:
        ms = clock[function.__name__] / steps / 1e6
        ratio = sampled.get(function.__name__, 0) / ms
        print(
            f"{function.__name__:16} {ms / period:6.1%} of the time, sampled as {ratio:.3f} of that"
        )
        misses += ms >= 0.1 * period and abs(ratio - 1) > 0.1
    return min(misses, 1)


if __name__ == "__main__":
    sys.exit(main())
