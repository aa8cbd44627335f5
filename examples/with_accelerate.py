"""Profiles a loop under Accelerate, with gradient accumulation, and logs to its trackers.

accelerate launch examples/with_accelerate.py
"""

from pathlib import Path
from typing import Any

import flopwatch
import torch
from accelerate import Accelerator
from torch import nn

MICRO_BATCHES = 2


def main(output: Path) -> None:
    accelerator = Accelerator(gradient_accumulation_steps=MICRO_BATCHES)
    model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))

    with flopwatch.Profiler(model, output=output) as profiler:

        @profiler.on_step
        def log(line: dict[str, Any]) -> None:
            is_lower_bound = line["flops_source"] == "incomplete"
            figures = {"tflops": line["tflops_model"], "incomplete": int(is_lower_bound)}
            accelerator.log(figures, line["step"])

        for _ in range(8):
            batches = torch.randn(MICRO_BATCHES, 32, 256, device=accelerator.device)
            with profiler.step() as step:
                for batch in batches:
                    with accelerator.accumulate(model):
                        loss = nn.functional.mse_loss(model(batch), batch)
                        accelerator.backward(loss)
                        optimizer.step()
                        optimizer.zero_grad()
                step.log(loss=loss)
    accelerator.print(profiler.report(all_ranks=True))


if __name__ == "__main__":
    main(Path("runs/accelerate"))
