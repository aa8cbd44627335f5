"""Compares flopwatch.count with a real training step, on small models of transformers.

A model agrees if its forward, backward and recompute FLOPs equal those of the step, when counted
both before and after the step. A model that cannot take a real step is left out.
"""

import argparse
import collections
import copy
import os
import sys
import warnings
from collections.abc import Iterator, Mapping

import flopwatch
import torch
from torch import nn

REQUIRED_SHARE = 0.95

Batch = dict[str, torch.Tensor]
Flops = tuple[int, ...]


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def flops_in(report: flopwatch.Report) -> Flops:
    summary = report.to_dict()["summary"]
    return tuple(summary[f"{phase}_flops"] for phase in ("forward", "backward", "recompute"))


def real_step(model: nn.Module, batch: Batch) -> Flops:
    with flopwatch.Profiler(model, warmup_steps=0) as profiler, profiler.step():
        result = model(**batch)
        has_loss = isinstance(result, Mapping) and "loss" in result
        outputs = tensors_in(result["loss"] if has_loss else result)
        torch.autograd.backward([each.sum() for each in outputs if each.requires_grad])
    return flops_in(profiler.report())


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def counted(model: nn.Module, batch: Batch) -> Flops | str:
    """The count, or the error that it raised."""
    try:
        return flops_in(flopwatch.count(model, kwargs=batch))
    except Exception as error:
        return first_line(error)


def judge(architecture: str) -> tuple[str, str]:
    """The verdict, and what it rests on."""
    from small_transformers import build

    try:
        model, batch = build(architecture)
        # The step takes a twin, so that a count that harms its model cannot get it left out.
        twin = copy.deepcopy(model)
        real = real_step(twin, batch)
    except Exception as error:
        return "left out", first_line(error)
    before, after = counted(model, batch), counted(twin, batch)
    if before == after == real:
        return "agreed", f"{sum(real):,} FLOPs"
    if isinstance(before, str) and isinstance(after, str):
        return "raised", before
    return "disagreed", f"the step has {real}, the count {before} before it and {after} after it"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", help="such as llama; by default, all")
    chosen = parser.parse_args().architectures

    # transformers reads these when it is imported. Some configurations would ask its hub.
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
    from small_transformers import architectures

    warnings.simplefilter("ignore")
    totals: collections.Counter[str] = collections.Counter()
    for architecture in chosen or architectures():
        verdict, reason = judge(architecture)
        totals[verdict] += 1
        print(f"{architecture:36} {verdict:10} {reason}", flush=True)

    compared = totals.total() - totals["left out"]
    share = totals["agreed"] / max(compared, 1)
    print(
        f"\nOf {compared} models, {totals['agreed']} agreed ({share:.1%}), {totals['raised']} "
        f"raised and {totals['disagreed']} disagreed. Another {totals['left out']} were left out."
    )
    if share < REQUIRED_SHARE:
        sys.exit(f"Fewer than {REQUIRED_SHARE:.0%} agreed.")


if __name__ == "__main__":
    main()
