"""Slow steps of real runs, and trace.json. A sleep gives a time that cannot be undercut."""

import gc
import json
import time

import flopwatch
import pytest
import torch
from processes import lines_of
from torch import nn
from towers import Tower, Wrapper, X, sgd

NAP_MS = 400


@pytest.fixture(autouse=True)
def _no_collections():
    """A full collection in the test's large process may outlast the nap."""
    gc.disable()
    yield
    gc.enable()


def nap(*args):
    time.sleep(NAP_MS / 1000)


def steps_in(folder):
    """The slices by step and track, once they have been checked against the format."""
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    names, steps, open_ends = {}, {}, {}
    for event in events:
        assert isinstance(event["name"], str)
        assert (type(event["pid"]), type(event["tid"])) == (int, int)
        if event["ph"] == "M":
            number = event[{"process_name": "pid", "thread_name": "tid"}[event["name"]]]
            assert names.setdefault(number, event["args"]["name"]) == event["args"]["name"]
            continue
        assert event["ph"] == "X"
        assert event["ts"] >= 0 < event["dur"]
        track = steps.setdefault(names[event["pid"]], {}).setdefault(names[event["tid"]], [])
        assert not track or track[-1]["ts"] <= event["ts"]
        track.append(event)
        # The slices of one thread must nest.
        around = [each for each in open_ends.get(event["tid"], []) if each[0] > event["ts"]]
        assert not around or event["ts"] + event["dur"] <= around[-1][0]
        open_ends[event["tid"]] = [*around, (event["ts"] + event["dur"], event["name"])]
        event["stack"] = [name for _, name in open_ends[event["tid"]]]
    return steps


def ms_of(track, name):
    return sum(event["dur"] for event in track if event["name"] == name) / 1000


def test_a_slow_block_is_named_and_traced_beside_a_usual_step(tmp_path):
    model = Wrapper()
    optimizer = sgd(model.pipe.dit)
    began = time.time()
    with flopwatch.Profiler(model, output=tmp_path) as profiler:
        for number in range(1, 31):
            with profiler.step():
                hook = model.pipe.dit.cells[1].first.register_forward_hook(
                    nap if number == 13 else lambda *_: None
                )
                # The large batch takes longer still, and is no slow step.
                batch = (X.repeat(9, 1), lambda: (nap(), nap())) if number == 20 else (X,)
                model(*batch).sum().backward()
                optimizer.step()
                hook.remove()
    lines = lines_of(tmp_path)
    starts = [began, *(line["started_at"] for line in lines), time.time()]
    assert starts == sorted(starts)
    slow = profiler.report().to_dict()["slow_steps"][0]
    block = "model.pipe.dit.cells.1"
    assert (slow["step"], slow["started_at"], slow["cause"]) == (13, starts[13], block)

    (usual_name, usual), (name, slowest) = steps_in(tmp_path).items()
    assert usual_name.endswith("(usual, by host)")
    assert name == "step 13 (slowest, by host)"
    assert ms_of(usual["loop"], block) < NAP_MS <= ms_of(slowest["loop"], block)
    line = lines[12]
    assert ms_of(slowest["step"], "step 13") == pytest.approx(line["time_ms"], abs=0.001)
    assert ms_of(slowest["gaps and evaluation"], "gap") == pytest.approx(line["gap_ms"], abs=0.001)
    for key in ("forward", "backward", "optimizer"):
        assert ms_of(slowest["loop"], key) == pytest.approx(line["loop_ms"][key], abs=0.05)

    forward, backward = (event for event in slowest["loop"] if event["name"] == block)
    assert forward["stack"] == ["forward", "model", "model.pipe.dit", block]
    assert backward["stack"][0] == "backward"
    products = slowest["products"]
    # Three towers of six layers in forward; one in backward, whose input needs no gradient.
    assert len(products) == 3 * 6 + 2 * 6 - 1
    first, second = (
        event
        for event in products
        if event["args"]["module"].startswith(block) and event["args"]["phase"] == "forward"
    )
    assert (first["name"], first["args"]["shape"]) == ("aten::mm", "5 x 8 x 8")
    assert first["ts"] + NAP_MS * 1000 <= second["ts"]
    assert (
        forward["ts"] - 20_000
        < first["ts"]
        < second["ts"]
        < forward["ts"] + forward["dur"] + 20_000
    )


def test_activities_between_steps_and_evaluation_inside_one(tmp_path):
    model = Tower()
    with flopwatch.Profiler(model, output=tmp_path) as profiler:
        for number in range(1, 11):
            with profiler.activity("data"):
                time.sleep(NAP_MS / 1000 if number == 7 else 0)
            with profiler.step():
                loss = model(X).sum()
                with profiler.activity("eval"), torch.no_grad():
                    model(X)
                loss.backward()
    slow = profiler.report().to_dict()["slow_steps"][0]
    assert (slow["step"], slow["cause"]) == (7, "data")
    step = steps_in(tmp_path)["step 7 (slowest, by host)"]
    assert ms_of(step["totals of each gap, in no order"], "data") >= NAP_MS
    assert len(step["products"]) == 3 * 6
    forward, evaluation, backward = (
        next(event["ts"] for event in step[track] if event["name"] == name)
        for track, name in (
            ("loop", "forward"),
            ("gaps and evaluation", "eval"),
            ("loop", "backward"),
        )
    )
    assert NAP_MS * 1000 <= forward < evaluation < backward


def test_a_huge_step_is_cut_and_names_stay_text(tmp_path):
    name = '"},\\</script>\t'
    model = nn.Linear(1, 1, bias=False)
    with (
        flopwatch.Profiler({name: model}, output=tmp_path) as profiler,
        profiler.step(),
        torch.no_grad(),
    ):
        for _ in range(17_000):
            model(X[:1, :1])
    step = steps_in(tmp_path)["step 1 (not steady, by host, in part)"]
    assert 16_000 < len(step["products"]) <= 16_384
    assert {event["name"] for event in step["loop"]} <= {"forward", name}

    with flopwatch.Profiler(model, output=tmp_path):
        pass
    assert not (tmp_path / "trace.json").exists()
    assert (tmp_path / "previous" / "1" / "trace.json").exists()
