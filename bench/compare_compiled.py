"""Whether compiling a small Wan pays. The eager step runs twice, to show the noise."""

import copy
from collections.abc import Callable
from typing import Any

import flopwatch
import torch
from wan_step import build_wan, step_of


def main() -> None:
    torch.set_num_threads(1)
    model = build_wan(heads=2, blocks=8)
    by_block = copy.deepcopy(model)
    for block in by_block.get_submodule("blocks").children():
        block.compile()
    variants: dict[str, Callable[..., Any]] = {
        "eager": model,
        "eager again": model,
        "block by block": by_block,
        "whole model": torch.compile(model),
    }
    steps = {name: step_of(variant, (2, 8, 8)) for name, variant in variants.items()}
    print(flopwatch.compare(steps, models=[model, by_block], steps=60).to_markdown())


if __name__ == "__main__":
    main()
