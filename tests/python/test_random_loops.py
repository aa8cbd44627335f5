"""Random module trees and loops, against arithmetic that is done beside them."""

import contextlib
import threading
from collections import Counter

import flopwatch
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import FIRST_STEPS, NO_DETAIL, Result, leaf, phases
from torch import nn
from torch.utils import checkpoint

ROWS, WIDTH = 3, 4
LINEAR = 2 * ROWS * WIDTH * WIDTH
MIXING = 2 * ROWS * ROWS * WIDTH
FORWARD, BACKWARD, RECOMPUTE = range(3)


class Failure(Exception):
    pass


class Failing(nn.Linear):
    def forward(self, x):
        super().forward(x)
        raise Failure


def on_a_thread(call, x):
    results = []
    thread = threading.Thread(target=lambda: results.append(call(x)))
    thread.start()
    thread.join()
    return results[0]


def with_full_recompute(call, x):
    with checkpoint.set_checkpoint_early_stop(False):
        return checkpoint.checkpoint(call, x, use_reentrant=False)


CHECKPOINTS = {
    "reentrant": lambda call, x: checkpoint.checkpoint(call, x, use_reentrant=True),
    "checkpoint": with_full_recompute,
}
WAYS = {"plain": lambda call, x: call(x), "thread": on_a_thread} | CHECKPOINTS


class Branch(nn.Module):
    """Calls each part some times in some way, and may run a product of its own at the end."""

    def __init__(self, plan, weights, is_checkpointed=False):
        super().__init__()
        parts, self.mixes = plan
        self.uses = []
        for index, (part, way, times) in enumerate(parts):
            # A checkpoint's modes do not reach another thread, and nested ones recompute twice.
            way = "plain" if is_checkpointed else way
            inside = is_checkpointed or way in CHECKPOINTS
            self.add_module(f"part{index}", build(part, weights, inside))
            self.uses.append((f"part{index}", way, times))

    def forward(self, x):
        for name, way, times in self.uses:
            for _ in range(times):
                with contextlib.suppress(Failure):
                    part = getattr(self, name)
                    x = part(x) if isinstance(part, Failing) else WAYS[way](part, x)
        return torch.ones(ROWS, ROWS) @ x if self.mixes else x


def build(plan, weights, is_checkpointed):
    if isinstance(plan, tuple):
        return Branch(plan, weights, is_checkpointed)
    layer = (Failing if plan == "failing" else nn.Linear)(WIDTH, WIDTH, bias=False)
    if plan == "frozen":
        layer.requires_grad_(False)
    elif plan == "tied":
        layer.weight = weights
    return layer


def arithmetic(module, path):
    """What one call and its backward do, by path and phase. The input always needs a gradient."""
    if isinstance(module, Failing):
        return Counter({(path, FORWARD): LINEAR})
    if isinstance(module, nn.Linear):
        gradients = 1 + module.weight.requires_grad
        return Counter({(path, FORWARD): LINEAR, (path, BACKWARD): gradients * LINEAR})
    work = Counter({(path, phase): MIXING * module.mixes for phase in (FORWARD, BACKWARD)})
    for name, way, times in module.uses:
        part = getattr(module, name)
        for (owner, phase), flops in arithmetic(part, f"{path}.{name}").items():
            work[owner, phase] += times * flops
            if phase == FORWARD and way in CHECKPOINTS and saves_a_tensor(part, way):
                work[owner, RECOMPUTE] += times * flops
    return work


def saves_a_tensor(part, way):
    """A checkpoint that is not reentrant only recomputes once backward asks for what was saved."""
    if isinstance(part, Failing):
        return False
    return way == "reentrant" or any(
        flops for (_, phase), flops in arithmetic(part, "").items() if phase == BACKWARD
    )


def branches(parts):
    use = st.tuples(parts, st.sampled_from(list(WAYS)), st.integers(1, 2))
    return st.tuples(st.lists(use, min_size=1, max_size=3), st.booleans())


layers = st.sampled_from(["trained", "frozen", "tied", "failing"])
trees = branches(st.recursive(layers, branches, max_leaves=6))
# For each profiler, and each of its steps: the micro-batches, and whether the step then fails.
loops = st.lists(
    st.lists(st.tuples(st.integers(1, 2), st.booleans()), min_size=1, max_size=2),
    min_size=1,
    max_size=2,
)


def expected_of(work, path, batches):
    return tuple(
        batches
        * sum(n for (at, p), n in work.items() if p == phase and f"{at}.".startswith(f"{path}."))
        for phase in (FORWARD, BACKWARD, RECOMPUTE)
    )


@given(trees, loops, st.integers(1, 2))
def test_every_module_has_the_count_of_arithmetic(plan, loop, batches):
    model = Branch(plan, nn.Parameter(torch.eye(WIDTH)))
    work = arithmetic(model, "m")

    def train(times):
        for _ in range(times):
            model(leaf(ROWS, WIDTH)).sum().backward()

    for steps in loop:
        with flopwatch.Profiler({"m": model}, warmup_steps=len(steps)) as profiler:
            for times, fails in steps:
                with contextlib.suppress(Failure), profiler.step():
                    train(times)
                    if fails:
                        raise Failure
                assert phases(profiler.last_step()) == expected_of(work, "m", times)
                train(1)  # No step counts this.
            with profiler.step():
                train(batches)
        result = Result(profiler.report())
        for path, _ in model.named_modules(prefix="m"):
            assert result[path] == expected_of(work, path, batches), path


@given(trees, st.integers(1, 2))
def test_counts_are_the_same_at_every_level_of_detail(plan, batches):
    model = Branch(plan, nn.Parameter(torch.eye(WIDTH)))
    work = arithmetic(model, "m")
    for options in ({"max_overhead": 1}, {"max_overhead": NO_DETAIL}, {}):
        with flopwatch.Profiler({"m": model}, **options) as profiler:
            for _ in range(FIRST_STEPS):
                # These steps only use up the detail that every run begins with.
                with profiler.step():
                    pass
            for _ in range(3):
                with profiler.step():
                    for _ in range(batches):
                        model(leaf(ROWS, WIDTH)).sum().backward()
                if options:
                    assert profiler.last_step()["is_detailed"] == (options["max_overhead"] == 1)
        result = Result(profiler.report())
        steps = result.summary["steps"]
        for path, _ in model.named_modules(prefix="m"):
            means = [3 * flops / steps for flops in expected_of(work, path, batches)]
            assert result[path] == pytest.approx(means, abs=0.5), (path, options)
