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
from typing import Literal, NamedTuple

import flopwatch
import torch
from flopwatch import _core, _watch
from torch.utils.flop_counter import FlopCounterMode
from wan_step import Step, build_wan, step_of

Wrapper = Callable[[], AbstractContextManager[object]]

OURS = ("bare", "bare again", "flopwatch")
PEERS: dict[str, Wrapper] = {
    "FlopCounterMode": lambda: FlopCounterMode(display=False),
    "torch.profiler": lambda: torch.profiler.profile(with_flops=True),
}


class Workload(NamedTuple):
    heads: int
    blocks: int
    latent: tuple[int, int, int]
    steps_per_round: int
    rounds: int
    compiles: Literal["nothing", "blocks", "model"] = "nothing"
    warms_up: bool = True


WORKLOADS = {
    "dispatch-bound": Workload(2, 8, (2, 8, 8), 2, 120),
    "dispatch-bound-10x-blocks": Workload(2, 80, (2, 8, 8), 1, 30),
    "compute-bound": Workload(8, 4, (2, 32, 32), 1, 240, warms_up=False),
    "compiled-block-by-block": Workload(2, 8, (2, 8, 8), 4, 120, "blocks"),
    "compiled-whole": Workload(2, 8, (2, 8, 8), 4, 120, "model"),
}


@contextmanager
def without_flopwatch() -> Iterator[None]:
    _watch.installed.close()
    _core.set_interception(False)
    yield
    _core.set_interception(True)
    _watch.install(_watch.installed)


def seconds_per_step(step: Step, around: Wrapper, steps: int, warms_up: bool = True) -> float:
    """With `warms_up`, over the later half of twice `steps`: switching has emptied the caches."""
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(steps):
            with around():
                step()
        seconds = time.perf_counter() - start
        if not warms_up:
            break
    return seconds / steps


def measure(workload: Workload, folder: str) -> list[str]:
    model = build_wan(workload.heads, workload.blocks)
    parts = {
        "nothing": [],
        "blocks": list(model.get_submodule("blocks").children()),
        "model": [model],
    }
    for part in parts[workload.compiles]:
        part.compile()
    step = step_of(model, workload.latent)
    # FlopCounterMode would leave a compiled model running eagerly.
    peers = PEERS if workload.compiles == "nothing" else {}
    results: list[dict[str, float]] = []
    with flopwatch.Profiler(model, output=folder) as profiler:
        for number in range(workload.rounds):
            times = {}
            for name in (*OURS[number % 3 :], *OURS[: number % 3]):
                is_bare = name != "flopwatch"
                with without_flopwatch() if is_bare else nullcontext():
                    around: Wrapper = nullcontext if is_bare else profiler.step
                    times[name] = seconds_per_step(
                        step, around, workload.steps_per_round, workload.warms_up
                    )
            # The peers are slow, and far from any limit, so five rounds of them are enough.
            if number % (workload.rounds // 5) == 0:
                with without_flopwatch():
                    times |= {name: seconds_per_step(step, peer, 1) for name, peer in peers.items()}
            results.append(times)
    bare_ms = 1000 * statistics.median(times["bare"] for times in results)
    ratios = (
        statistics.median(times[name] / times["bare"] for times in results if name in times)
        for name in (*OURS[1:], *peers)
    )
    return [
        f"{bare_ms:.1f} ms",
        *(f"{ratio:.3f}" for ratio in ratios),
        *["-"] * (len(PEERS) - len(peers)),
    ]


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
