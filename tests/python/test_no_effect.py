"""Training is the same with and without flopwatch, and other tools work beside it."""

import copy
import cProfile
import gc
import os
import pickle
import pstats
import random
import sys
import weakref

import coverage
import flopwatch
import pytest
import torch
from support import Result, profile
from torch import nn
from torch._higher_order_ops.flex_attention import flex_attention
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

LAYER = 2 * 3 * 4 * 4


def small():
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))


def run_small(model):
    model(torch.ones(3, 4)).sum().backward()


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("options", [{}, {"time_all": True, "elementwise": True}])
def test_losses_gradients_and_random_state_are_bit_identical(options, autocast):
    def train(profiled):
        torch.manual_seed(0)
        random.seed(0)
        model, results = encoder(), []
        optimizer = torch.optim.AdamW(model.parameters())

        def step():
            with torch.autocast("cpu", enabled=autocast):
                loss = checkpoint(model, torch.randn(2, 5, 16), use_reentrant=False).square().mean()
            loss.backward()
            optimizer.step()
            results.append(loss.detach())

        for _ in range(3):
            profile(step, model, **options) if profiled else step()
        results += [tensor for p in model.parameters() for tensor in (p, p.grad)]
        return [*results, torch.get_rng_state(), torch.tensor(random.random())]

    assert all(torch.equal(*pair) for pair in zip(train(False), train(True), strict=True))


def test_the_same_ops_run_and_torch_profiler_sees_them():
    model = encoder().eval()

    def ops():
        with torch.no_grad(), torch.profiler.profile() as trace:
            model(torch.ones(2, 5, 16))
        return [event.name for event in trace.events()]

    bare, profiled = ops(), []
    result = profile(lambda: profiled.extend(ops()), model)
    assert "aten::_transformer_encoder_layer_fwd" in bare
    assert profiled == bare
    assert result.flops[0] == 2 * 2 * 10 * (4 * 16 * 16 + 2 * 5 * 16 + 2 * 16 * 32)


def test_a_model_pickles_and_copies_as_before():
    model = small()
    before = pickle.dumps(model), list(model.state_dict())
    with flopwatch.Profiler(model) as profiler, profiler.step():
        ema = copy.deepcopy(model)
        ema(model(torch.ones(3, 4)))
        assert (pickle.dumps(model), list(model.state_dict())) == before
    result = Result(profiler.report())
    assert result["model"] == result["(other)"] == (2 * LAYER, 0, 0)


def test_parameters_can_be_swapped():
    model = small()
    with flopwatch.Profiler(model) as profiler, profiler.step():
        torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.zeros(4, 4)))
    assert not model[0].weight.any()


def test_nothing_is_kept_alive():
    model = small()
    with flopwatch.Profiler(model) as profiler:
        with profiler.step() as step:
            output = model(torch.ones(3, 4))
            loss = output.sum()
            loss.backward()
            step.log(loss=loss)
            watched = [weakref.ref(x) for x in (model, model[0], model[0].weight, output, loss)]
            memory = StorageWeakRef(model[0].weight.untyped_storage())
            del model, output, loss
            assert [reference() for reference in watched] == [None] * 5
            assert memory.expired()
        with profiler.step():
            run_small(small())
    result = Result(profiler.report())
    assert result["model"] == (0, 0, 0)
    assert result.modules["model"]["parameters"] == 40


def process_state():
    hooks = {
        name: dict(table)
        for name, table in vars(nn.modules.module).items()
        if name.startswith("_global") and isinstance(table, dict)
    }
    tools = [sys.monitoring.get_tool(i) for i in range(6)] if sys.version_info >= (3, 12) else []
    threads = len(os.listdir("/proc/self/task"))
    return hooks, tools, threads, type(flex_attention).__call__, sys.getprofile(), sys.gettrace()


def test_nothing_is_left_behind(tmp_path):
    run_small(small())
    gc.collect()
    before = process_state()
    with (
        pytest.raises(ZeroDivisionError),
        flopwatch.Profiler(small(), output=tmp_path) as profiler,
        profiler.step(),
    ):
        1 / 0  # noqa: B018
    assert process_state() == before
    flopwatch.Profiler(small())  # Collected at once.
    assert process_state() == before


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_hooks_take_over_when_no_monitoring_id_is_free(monkeypatch):
    # Another test's rule for a lambda would have all that follows in this process flagged.
    monkeypatch.setattr("flopwatch._functions._users_rules", {})
    model = small()
    for tool in (3, 4):
        sys.monitoring.use_tool_id(tool, "another tool")
    try:
        result = profile(lambda: run_small(model), model)
    finally:
        for tool in (3, 4):
            sys.monitoring.free_tool_id(tool)
    assert result.modules["model.1"]["attribution"] == "scope"
    assert result["model.1"] == (LAYER, 2 * LAYER, 0)


@pytest.mark.filterwarnings("ignore::coverage.exceptions.CoverageWarning")
def test_beside_cprofile_and_coverage():
    model = small()
    covered = coverage.Coverage(data_file=None, include=__file__, config_file=False)
    with covered.collect(), cProfile.Profile() as calls:
        result = profile(lambda: run_small(model), model)
    assert result["model.1"] == (LAYER, 2 * LAYER, 0)
    assert result.modules["model.1"]["attribution"] == "scope"
    assert "run_small" in pstats.Stats(calls).get_stats_profile().func_profiles
    assert run_small.__code__.co_firstlineno + 1 in covered.get_data().lines(__file__)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_count_nothing_and_write_nothing(tmp_path):
    model = small()
    loader = DataLoader(
        torch.ones(6, 4),
        3,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda rows: model(torch.stack(rows)).detach(),
    )
    result = profile(lambda: [model(batch) for batch in loader], model, output=tmp_path)
    assert result.flops == (4 * LAYER, 0, 0)
    assert len((tmp_path / "steps.jsonl").read_text().splitlines()) == 2


@pytest.mark.filterwarnings("ignore:.*global hooks")
def test_compiled_graphs_are_the_same():
    def graphs(profiled):
        torch.compiler.reset()
        found = []

        def backend(graph, inputs):
            found.append([str(node.target) for node in graph.graph.nodes])
            return graph

        def forward(x):
            with flopwatch.scope("body"):
                return model(x)

        model, compiled = small(), torch.compile(forward, backend=backend, fullgraph=True)
        if not profiled:
            compiled(torch.ones(3, 4))
            return found
        with flopwatch.Profiler(model) as profiler:
            for _ in range(3):
                with profiler.step():
                    compiled(torch.ones(3, 4))
        assert Result(profiler.report())["model.1"] == (LAYER, 0, 0)
        return found

    assert graphs(True) == graphs(False)


def test_cupti_is_lent_from_before_torch_profiler_prepares_until_it_has_ended(monkeypatch):
    loans = []
    monkeypatch.setattr(flopwatch._core, "lend_cupti", loans.append)
    with flopwatch.Profiler({}):
        schedule = torch.profiler.schedule(wait=1, warmup=1, active=1, repeat=1)
        with torch.profiler.profile(schedule=schedule) as other:
            seen = []
            for _ in range(4):
                seen.append(list(loans))
                other.step()
    assert seen == [[], [True], [True], [True, False]]
