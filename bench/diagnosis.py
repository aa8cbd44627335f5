"""Plants one fault at a time in a Wan and a Llama, and checks what the report says first.

A lasting fault must be the first finding, and one in a single step the cause of the slowest step.
As many healthy runs must have no finding. A pause is a multiple of the healthy step's time.
"""

import argparse
import copy
import gc
import io
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import flopwatch
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, IterableDataset
from transformers import LlamaConfig, LlamaForCausalLM
from wan_step import build_wan

STEPS = 14
BAD_STEP = 9
BLOCKS = 4
TOKENS = 256


@dataclass
class Subject:
    model: Any
    blocks: str  # The path of their list.
    loss_of: Callable[[nn.Module], Tensor]
    seconds: float = 0  # Of a healthy step.


def wan(heads: int) -> Subject:
    inputs = torch.randn(1, 16, 1, 32, 32), torch.tensor([500.0]), torch.randn(1, 32, 64)
    return Subject(build_wan(heads, BLOCKS), "blocks", lambda m: m(*inputs)[0].square().mean())


def llama(width: int) -> Subject:
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "vocab_size": 512}
    config: Any = LlamaConfig
    model: Any = LlamaForCausalLM
    built = model(config(**sizes, num_hidden_layers=BLOCKS, num_attention_heads=width // 32))
    tokens = torch.randint(512, (1, TOKENS))
    return Subject(built, "model.layers", lambda m: m(tokens, labels=tokens, use_cache=False).loss)


class Loop(IterableDataset[int]):
    """A training loop, with a place for each fault. It is its own data."""

    def __init__(self, subject: Subject, undo: ExitStack) -> None:
        self.subject, self.undo, self.number = subject, undo, 0
        self.models = {"m": subject.model}
        self.blocks = subject.model.get_submodule(subject.blocks)
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(subject.model.parameters(), 1e-6)
        self.in_loader: Callable[[], object] = tuple
        self.in_step: Callable[[], object] = tuple
        self.after_step: Callable[[], object] = tuple

    def __iter__(self) -> Iterator[int]:
        for self.number in range(1, STEPS + 1):
            self.in_loader()
            yield self.number

    def pause(self, steps: float) -> None:
        time.sleep(steps * self.subject.seconds)

    def once(self, action: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            if self.number == BAD_STEP:
                action()

        return run

    def after_block(self, index: int, change: Callable[[Tensor], Tensor | None]) -> None:
        self.undo.enter_context(self.blocks[index].register_forward_hook(lambda *x: change(x[2])))

    def run(self) -> dict[str, Any]:
        with flopwatch.Profiler(self.models, warmup_steps=2) as self.profiler:
            for _ in DataLoader(self, batch_size=None):
                with self.profiler.step():
                    self.in_step()
                    self.subject.loss_of(self.subject.model).backward()
                    self.optimizer.step()
                    self.optimizer.zero_grad()
                self.after_step()
        return self.profiler.report().to_dict()


def slow_loader(loop: Loop) -> str:
    loop.in_loader = partial(loop.pause, 0.5)
    return "data_wait"


def frozen_encoder(loop: Loop) -> str:
    encoder = loop.models["encoder"] = copy.deepcopy(loop.subject.model).requires_grad_(False)
    loop.in_step = partial(loop.subject.loss_of, encoder)
    return "frozen_model"


def checkpointing(loop: Loop) -> str:
    model = loop.subject.model
    if hasattr(model, "enable_gradient_checkpointing"):
        model.enable_gradient_checkpointing()
        loop.undo.callback(model.disable_gradient_checkpointing)
    else:
        model.gradient_checkpointing_enable()
        loop.undo.callback(model.gradient_checkpointing_disable)
    return "recompute"


def slow_block(loop: Loop) -> str:
    loop.after_block(2, lambda _: loop.pause(0.5))
    return "slow_block"


def math_attention(loop: Loop) -> str:
    loop.undo.enter_context(sdpa_kernel(SDPBackend.MATH))
    return "math_attention"


def elementwise_passes(loop: Loop) -> str:
    def waste(x: Tensor) -> Tensor:
        wide = x.repeat(1, 1, 4)
        for _ in range(40):
            wide = wide.sin()
        return x + wide.mean()

    for index in range(BLOCKS):
        loop.after_block(index, waste)
    return "elementwise_work"


def slow_optimizer(loop: Loop) -> str:
    class Slow(torch.optim.SGD):
        def step(self, closure: Any = None) -> Any:
            loop.pause(1.5)

    loop.optimizer = Slow(loop.subject.model.parameters())
    return "slow_optimizer"


def collecting(loop: Loop) -> str:
    loop.in_step = gc.collect
    return "garbage_collection"


def fourier_layer(loop: Loop) -> str:
    loop.after_block(1, lambda x: torch.fft.irfft(torch.fft.rfft(x)))
    return "uncounted"


def stalled_block(loop: Loop) -> str:
    stall = loop.once(partial(loop.pause, 4))
    loop.after_block(2, lambda _: stall())
    return f"m.{loop.subject.blocks}.2"


def stalled_loader(loop: Loop) -> str:
    loop.in_loader = loop.once(partial(loop.pause, 4))
    return "data"


def checkpoint(loop: Loop) -> str:
    class SlowDisk(io.BytesIO):
        def flush(self) -> None:
            loop.pause(4)

    loop.after_step = loop.once(lambda: torch.save(loop.subject.model.state_dict(), SlowDisk()))
    return "save"


def stalled_function(loop: Loop) -> str:
    loop.after_step = loop.once(partial(loop.pause, 4))
    return "pause"


LASTING = (
    *(slow_loader, frozen_encoder, checkpointing, slow_block, math_attention),
    *(elementwise_passes, slow_optimizer, collecting, fourier_layer),
)
IN_ONE_STEP = (stalled_block, stalled_loader, checkpoint, stalled_function)


def first(entries: list[dict[str, Any]], key: str) -> str | None:
    return entries[0][key] if entries else None


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    named: Counter[str] = Counter()
    false_alarms = 0
    builders = [partial(wan, heads) for heads in (4, 6)]
    builders += [partial(llama, width) for width in (128, 192, 256)]
    for build in builders:
        subject, name = build(), f"{build.func.__name__} {build.args[0]}"
        for plant in (*LASTING, *IN_ONE_STEP):
            with ExitStack() as undo:
                healthy = Loop(subject, undo).run()
                subject.seconds = healthy["summary"]["time_ms"] / 1000
                loop = Loop(subject, undo)
                expected = plant(loop)
                sick = loop.run()
            key = ("findings", "code") if plant in LASTING else ("slow_steps", "cause")
            said = first(sick[key[0]], key[1])
            named[plant.__name__] += said == expected
            if said != expected:
                print(f"{name}: {plant.__name__} was taken for {said}", flush=True)
            if alarm := first(healthy["findings"], "code"):
                false_alarms += 1
                print(f"{name}: a healthy run has the finding {alarm}", flush=True)

    runs = len(builders) * len(named)
    for kind, count in named.items():
        print(f"{kind:20} {count} of {len(builders)}")
    print(f"faults that were named: {named.total()} of {runs}")
    print(f"healthy runs with a finding: {false_alarms} of {runs}")
    return int(named.total() < 0.95 * runs or false_alarms > 0.05 * runs)


if __name__ == "__main__":
    sys.exit(main())
