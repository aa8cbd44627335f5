"""What flopwatch adds to a step of a diffusers Wan, beside FlopCounterMode and torch.profiler.

Each round runs every variant for a few steps, in a rotating order, so that drift in the machine
hits all alike. A figure is the median over rounds of a variant's time over the bare step's. The
bare step and the peers run with flopwatch's callbacks and kernels taken out.
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import flopwatch
import torch
from diffusers import WanTransformer3DModel
from flopwatch import _core, _watch
from torch.utils.flop_counter import FlopCounterMode

Step = Callable[[], None]
Wrapper = Callable[[], AbstractContextManager[object]]

OURS = ("bare", "bare again", "flopwatch")
PEERS: dict[str, Wrapper] = {
    "FlopCounterMode": lambda: FlopCounterMode(display=False),
    "torch.profiler": lambda: torch.profiler.profile(with_flops=True),
}


class Workload(NamedTuple):
    heads: int  # Of width 32.
    blocks: int
    latent: tuple[int, int, int]
    steps_per_round: int
    rounds: int


WORKLOADS = {
    "dispatch-bound": Workload(2, 8, (2, 8, 8), 2, 120),
    "dispatch-bound-10x-blocks": Workload(2, 80, (2, 8, 8), 1, 30),
    "compute-bound": Workload(8, 4, (2, 32, 32), 1, 45),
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
def without_flopwatch() -> Iterator[None]:
    _watch.installed.close()
    _core.set_interception(False)
    yield
    _core.set_interception(True)
    _watch.install(_watch.installed)


def seconds_per_step(step: Step, around: Wrapper, steps: int) -> float:
    """Over the later half of twice `steps`: switching has emptied the caches."""
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(steps):
            with around():
                step()
    return (time.perf_counter() - start) / steps


def measure(workload: Workload, folder: str) -> list[str]:
    model, step = build(workload)
    results: list[dict[str, float]] = []
    with flopwatch.Profiler(model, output=folder) as profiler:
        for number in range(workload.rounds):
            times = {}
            for name in (*OURS[number % 3 :], *OURS[: number % 3]):
                is_bare = name != "flopwatch"
                with without_flopwatch() if is_bare else nullcontext():
                    around: Wrapper = nullcontext if is_bare else profiler.step
                    times[name] = seconds_per_step(step, around, workload.steps_per_round)
            # The peers are slow, and far from any limit, so five rounds of them are enough.
            if number % (workload.rounds // 5) == 0:
                with without_flopwatch():
                    times |= {name: seconds_per_step(step, peer, 1) for name, peer in PEERS.items()}
            results.append(times)
    bare_ms = 1000 * statistics.median(times["bare"] for times in results)
    ratios = (
        statistics.median(times[name] / times["bare"] for times in results if name in times)
        for name in (*OURS[1:], *PEERS)
    )
    return [f"{bare_ms:.1f} ms", *(f"{ratio:.3f}" for ratio in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    arguments = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it prints two lines for each step.
    torch.set_num_threads(1)

    print(f"Python {platform.python_version()}, torch {torch.__version__}, one thread\n")
    print("| workload |", " | ".join([*OURS, *PEERS]), "|")
    print("|---" * (1 + len(OURS) + len(PEERS)) + "|")
    for name in arguments.workload or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} |", " | ".join(measure(WORKLOADS[name], folder)), "|", flush=True)


if __name__ == "__main__":
    main()
