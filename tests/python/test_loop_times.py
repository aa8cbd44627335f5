"""What the loop was doing: `loop_ms`, evaluation and the optimizer, under the explicit API.

A sleep gives a time that cannot be undercut, so no test here depends on the machine's speed.
"""

import gc
import io
import time

import flopwatch
import pytest
import safetensors.torch
import torch
from support import phases, profile
from torch import save
from torch.utils.data import DataLoader
from towers import LAYER, TOWER, TRAINED, Tower, X, layer, sgd, train_once

NAP_MS = 30


def nap(*args):
    time.sleep(NAP_MS / 1000)


class SlowToPickle:
    def __reduce__(self):
        nap()
        return int, ()


class SlowToCollect:
    def __init__(self):
        self.cycle = self

    __del__ = nap


class SlowOptimizer(torch.optim.SGD):
    def step(self, closure=None):
        nap()


def marked(name):
    def run(profiler):
        with profiler.activity(name):
            nap()

    return run


def nested(profiler):
    with profiler.activity("eval"):
        marked("data")(profiler)


def in_scope(profiler):
    with flopwatch.scope("optimizer"):
        nap()


CAUSES = {
    "data": lambda _: next(iter(DataLoader([0], collate_fn=nap))),
    "data, marked": marked("data"),
    "data, in evaluation": nested,
    "eval": marked("eval"),
    "save": lambda _: torch.save(SlowToPickle(), io.BytesIO()),
    "save, imported by name": lambda _: save(SlowToPickle(), io.BytesIO()),
    "save, marked": marked("save"),
    "gc": lambda _: (SlowToCollect().cycle is None, gc.collect(0)),
    "optimizer": lambda _: SlowOptimizer([X]).step(),
    "other": nap,
}


@pytest.mark.parametrize(
    ("cause", "is_in_step"),
    [*((cause, where) for cause in CAUSES for where in (False, True)), ("optimizer, scope", True)],
)
def test_time_goes_to_its_cause(cause, is_in_step):
    model, run, ends = Tower(), CAUSES.get(cause, in_scope), []
    with flopwatch.Profiler(model) as profiler:
        for _ in range(2):
            if not is_in_step:
                run(profiler)
            with profiler.step():
                loss = model(X).sum()
                if is_in_step:
                    run(profiler)
                loss.backward()
                ends.append(time.perf_counter())
        clock_ms = (time.perf_counter() - ends[0]) * 1000
    step = profiler.last_step()
    assert phases(step) == phases(step["roots"]["model"]) == TRAINED
    assert step["loop_ms"][cause.split(",")[0]] >= NAP_MS
    assert sum(step["loop_ms"].values()) <= clock_ms  # So no second key has the nap.
    assert step["time_ms" if is_in_step and "eval" not in cause else "gap_ms"] >= NAP_MS
    assert min(step["loop_ms"][key] for key in ("forward", "backward", "profiler")) > 0
    if not is_in_step:
        explained_ms = step["gap_ms"] - step["gap_other_ms"]
        assert (step["gap_other_ms"] if cause == "other" else explained_ms) >= NAP_MS


def test_safetensors_are_seen(tmp_path):
    with flopwatch.Profiler({}) as profiler, profiler.step():
        safetensors.torch.save_file({"x": X.detach()}, tmp_path / "x")
    assert profiler.last_step()["loop_ms"]["save"] > 0


def test_evaluation_takes_no_step_and_enters_no_other_figure():
    model, steps = Tower(), []
    with flopwatch.Profiler(model, warmup_steps=0) as profiler:
        profiler.on_step(steps.append)
        for i in range(3):
            with profiler.activity("eval"):
                for _ in range(i):
                    with profiler.step() as step:
                        model(X)
                        step.add_tokens(1)
            with profiler.step():
                model(X).sum().backward()
    assert [(s["step"], phases(s), s["eval_flops"], s["tokens"]) for s in steps] == [
        (i + 1, TRAINED, i * TOWER, None) for i in range(3)
    ]
    report = profiler.report().to_dict()
    assert (report["modules"][0]["calls"], report["summary"]["eval_flops"]) == (1, TOWER)


def test_an_unknown_activity_names_the_choices():
    with pytest.raises(ValueError, match='"data", "eval" or "save", not "validation"'):
        flopwatch.Profiler({}).activity("validation")


class Whitening(torch.optim.Optimizer):
    """It multiplies two matrices of 8 by 8, of which one is a weight."""

    def __init__(self, weights):
        super().__init__(weights, {})

    @torch.no_grad()
    def step(self, closure=None):
        if closure:
            with torch.enable_grad():
                closure()
        (weight,) = self.param_groups[0]["params"]
        weight.sub_(weight.grad @ weight, alpha=1e-9)


@pytest.mark.parametrize("way", ["plain", "closure", "compiled"])
def test_the_optimizers_products_are_not_the_models(way):
    model = layer()
    optimizer = Whitening(model.parameters())
    update = (
        torch.compile(lambda: optimizer.step(), backend="eager")
        if way == "compiled"
        else optimizer.step
    )

    def closure():
        nap()
        model(X).sum().backward()

    def step():
        if way == "closure":
            update(closure)
        else:
            closure()
            update()

    result = profile(step, model, warmup_steps=1, peak_tflops=1)
    summary = result.summary
    assert result.flops == result["model"] == (LAYER, 2 * LAYER, 0)
    assert summary["optimizer_flops"] == result.modules["(other)"]["optimizer_flops"] == 2 * 8**3
    assert summary["flops_by_kind"]["matmul"] == 3 * LAYER + 2 * 8**3
    assert summary["hfu"] / summary["mfu"] == pytest.approx(1 + 2 * 8**3 / (3 * LAYER), rel=1e-4)
    assert summary["loop_ms"]["other"] >= NAP_MS


def test_an_optimizer_that_raises_does_not_keep_the_time():
    model = layer()
    with flopwatch.Profiler(model) as profiler:
        with pytest.raises(TypeError), profiler.step():
            Whitening(model.parameters()).step()
        with profiler.step():
            X.detach() @ X.detach().T
    assert (profiler.last_step()["forward_flops"], profiler.last_step()["optimizer_flops"]) == (
        2 * 5 * 8 * 5,
        0,
    )


def test_rates_by_the_wall_clock_and_groups():
    model = Tower()
    optimizer = sgd(model)
    with flopwatch.Profiler(model) as profiler:
        for size in (1, 1, 2, 2, 2):
            with profiler.step() as step:
                train_once(model, optimizer, X.repeat(size, 1))
                step.add_samples(4)
            nap()
    report = profiler.report().to_dict()
    summary = report["summary"]
    period_ms = summary["time_ms"] + summary["gap_ms"]
    assert summary["wall"]["samples_per_s"] == pytest.approx(4000 / period_ms, rel=1e-4)
    assert summary["wall"]["tflops_model"] == pytest.approx(
        3 * TOWER * 7 / 4 / 1e9 / period_ms, rel=1e-4
    )
    assert [(g["models"], g["forward_flops"], g["steps"]) for g in report["groups"]] == [
        (["model"], TOWER, 1),
        (["model"], 2 * TOWER, 3),
    ]


def test_a_profiler_that_a_collection_closes_leaves_no_collection_open():
    gc.collect()
    cycle = [flopwatch.Profiler({})]
    cycle.append(cycle)
    del cycle
    gc.collect()
    with flopwatch.Profiler({}, warmup_steps=0) as profiler, profiler.step():
        time.sleep(0.05)
    assert profiler.last_step()["loop_ms"]["gc"] < 50
