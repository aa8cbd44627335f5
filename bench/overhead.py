"""What flopwatch adds to a step of a diffusers Wan, beside FlopCounterMode and torch.profiler.

Each round runs every variant for a few steps, in a rotating order, so that drift in the machine
hits all alike. A figure is the median over rounds of a variant's time over the bare step's. The
bare step runs with no profiler open, and with flopwatch's kernels taken out of the dispatcher.
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import flopwatch
import torch
from diffusers import WanTransformer3DModel
from flopwatch import _core
from torch.utils.flop_counter import FlopCounterMode

Step = Callable[[], None]
Variant = Callable[[torch.nn.Module, Step], AbstractContextManager[Step]]


class Workload(NamedTuple):
    heads: int  # Of width 32.
    blocks: int
    latent: tuple[int, int, int]
    steps_per_round: int


WORKLOADS = {
    "dispatch-bound": Workload(2, 8, (2, 8, 8), 10),
    "dispatch-bound-10x-blocks": Workload(2, 80, (2, 8, 8), 2),
    "compute-bound": Workload(8, 4, (2, 32, 32), 2),
}


def build(workload: Workload) -> tuple[torch.nn.Module, Step]:
    torch.manual_seed(0)
    model = WanTransformer3DModel(
        num_attention_heads=workload.heads,
        attention_head_dim=32,
        text_dim=64,
        freq_dim=32,
        ffn_dim=128 * workload.heads,
        num_layers=workload.blocks,
    )
    latent, moment, text = (
        torch.randn(1, 16, *workload.latent),
        torch.tensor([500.0]),
        torch.randn(1, 32, 64),
    )
    return (
        model,
        lambda: model(latent, moment, text, return_dict=False)[0].square().mean().backward(),
    )


@contextmanager
def bare(model: torch.nn.Module, step: Step) -> Iterator[Step]:
    _core.set_interception(False)
    yield step
    _core.set_interception(True)


@contextmanager
def with_flopwatch(model: torch.nn.Module, step: Step) -> Iterator[Step]:
    with (
        tempfile.TemporaryDirectory() as folder,
        flopwatch.Profiler(model, output=folder) as profiler,
    ):

        def profiled() -> None:
            with profiler.step():
                step()

        profiled()  # Its own warm-up step.
        yield profiled


def under(tool: Callable[[], AbstractContextManager[object]]) -> Variant:
    @contextmanager
    def variant(model: torch.nn.Module, step: Step) -> Iterator[Step]:
        def profiled() -> None:
            with tool():
                step()

        with bare(model, profiled):
            yield profiled

    return variant


VARIANTS: dict[str, Variant] = {"bare": bare, "bare again": bare, "flopwatch": with_flopwatch}
# These are slow, and far from any limit, so they run in every fifth round only.
PEERS: dict[str, Variant] = {
    "FlopCounterMode": under(lambda: FlopCounterMode(display=False)),
    "torch.profiler": under(lambda: torch.profiler.profile(with_flops=True)),
}


def seconds_per_step(step: Step, steps: int) -> float:
    step()  # The switch has emptied the caches.
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - start) / steps


def measure(workload: Workload, rounds: int) -> list[str]:
    model, step = build(workload)
    results: list[dict[str, float]] = []
    for number in range(rounds):
        order = list(VARIANTS.items())
        order = order[number % len(order) :] + order[: number % len(order)]
        results.append({})
        for name, variant in order + list(PEERS.items()) * (number % 5 == 0):
            with variant(model, step) as run:
                results[-1][name] = seconds_per_step(
                    run, 1 if name in PEERS else workload.steps_per_round
                )
    ratios = [
        statistics.median(r[name] / r["bare"] for r in results if name in r)
        for name in [*VARIANTS, *PEERS][1:]
    ]
    return [
        f"{1000 * statistics.median(r['bare'] for r in results):.1f} ms",
        *(f"{ratio:.3f}" for ratio in ratios),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--rounds", type=int, default=45)
    arguments = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it prints two lines for each step.
    torch.set_num_threads(1)

    print(f"Python {platform.python_version()}, torch {torch.__version__}, one thread\n")
    print("| workload |", " | ".join([*VARIANTS, *PEERS]), "|")
    print("|---" * (1 + len(VARIANTS) + len(PEERS)) + "|")
    for name in arguments.workload or WORKLOADS:
        print(
            f"| {name} |", " | ".join(measure(WORKLOADS[name], arguments.rounds)), "|", flush=True
        )


if __name__ == "__main__":
    main()
