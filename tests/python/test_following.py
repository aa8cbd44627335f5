"""How `flopwatch run` finds models and steps. Here it runs in this process, which is quick."""

import gc
import random
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import torch
from flopwatch._run.auto_profiler import AutoProfiler
from processes import lines_of, stored
from support import Net, phases
from torch import nn
from torch.utils.checkpoint import checkpoint
from towers import LAYER, TOWER, TRAINED, Cell, Tower, X, by_pieces, layer, sgd, train_once


@pytest.fixture
def follow(tmp_path):
    @contextmanager
    def following(**options):
        run, profiler = SimpleNamespace(), AutoProfiler({"output": tmp_path, **options})
        try:
            yield run
        except MemoryError as error:
            profiler.note_error(error)
        finally:
            profiler.finish()
        run.steps, run.report = lines_of(tmp_path), stored(tmp_path)
        run.flops = list(map(phases, run.steps))
        run.rows = {row["path"]: row for row in run.report["modules"]}
        run.codes = {each["code"] for each in run.report["warnings"]}

    return following


@torch.no_grad()
def infer(model, times=1):
    for _ in range(times):
        model(X)


@pytest.mark.parametrize("calls", [1, 3, 200])
@pytest.mark.parametrize("teacher_calls", [0, 2])
def test_a_step_keeps_the_calls_that_its_neighbours_have(follow, calls, teacher_calls):
    with follow() as run:
        model, teacher = Tower(), Tower()
        optimizer = sgd(model)
        for i in range(9):
            if i % 4 == 0:
                infer(teacher, calls)
                infer(model, calls)
            infer(teacher, teacher_calls)
            train_once(model, optimizer)
        infer(model, calls)
    assert run.flops == [((1 + teacher_calls) * TOWER, 2 * TOWER, 0)] * 9
    assert [step["eval_flops"] for step in run.steps] == [
        0 if i % 4 else 2 * calls * TOWER for i in range(9)
    ]
    for step in run.steps:
        assert (step["loop_ms"]["eval"] > 0) == (step["eval_flops"] > 0)
    assert "never_ran" not in run.codes


def test_evaluation_has_its_time_by_the_clock(follow):
    with follow() as run:
        model, judge = Tower(), Net(lambda self, x: time.sleep(0.05) or self.top(x), top=layer())
        optimizer = sgd(model)
        for i in range(7):
            if i == 3:
                start = time.perf_counter()
                infer(judge)
            train_once(model, optimizer)
            if i == 3:
                clock_ms = (time.perf_counter() - start) * 1000
    loop = run.steps[3]["loop_ms"]
    assert loop["eval"] >= 50
    assert sum(loop[key] for key in ("eval", "forward", "backward")) <= clock_ms


def test_a_rollout_of_changing_length_is_part_of_its_step(follow):
    lengths = random.Random(0).choices(range(40, 80), k=12)
    with follow() as run:
        model = layer()
        optimizer = sgd(model)
        for length in lengths:
            infer(model, length)
            train_once(model, optimizer)
    assert run.flops == [((1 + length) * LAYER, 2 * LAYER, 0) for length in lengths]


def test_the_report_says_when_evaluation_is_in_doubt(follow):
    with pytest.warns(UserWarning, match="taken for evaluation"), follow() as run:  # noqa: PT031
        model = layer()
        optimizer = sgd(model)
        for i in range(8):
            infer(model, 5 * (i % 2))
            train_once(model, optimizer)
    assert "evaluation_assumed" in run.codes


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_pieces_are_no_evaluation(follow, reentrant):
    with follow() as run:
        tower = Tower()
        optimizer = sgd(tower)
        for i in range(5):
            x = tower.stem(X)
            for cell in tower.cells:
                x = checkpoint(cell, x, use_reentrant=reentrant) if i == 2 else cell(x)
            tower.top(x).sum().backward()
            optimizer.step()
    assert [(*flops[:2], flops[2] > 0) for flops in run.flops] == [
        (TOWER, 2 * TOWER, i == 2) for i in range(5)
    ]
    assert list(run.steps[0]["roots"]) == ["Tower", "optimizer"]
    assert [path for path, row in run.rows.items() if row["is_block"]] == [
        "Tower.cells.0",
        "Tower.cells.1",
    ]


def test_a_model_that_another_holds_stays_a_model(follow):
    with follow() as run:
        model = Tower()
        average = Net(online=model, copy=Tower())
        train_once(model, sgd(average))
    assert phases(run.rows["Tower"]) == TRAINED


def test_a_step_that_the_scaler_skips_is_one_step(follow):
    with follow() as run:
        model = Tower()
        optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
        for factor in (1, torch.inf, torch.inf, 1):
            scaler.scale(model(X).mean() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert run.flops == [TRAINED] * 4


def test_trials_follow_each_other(follow):
    with follow() as run:
        kept = []
        for _ in range(3):
            model = Tower()
            kept.append(sgd(model))
            for _ in range(3):
                train_once(model, kept[-1])
    assert run.flops == [TRAINED] * 9


def test_modules_that_are_made_again_and_again_do_not_pile_up(follow):
    with follow() as run:
        model, features = Tower(), nn.Sequential(layer(), layer(), layer()).requires_grad_(False)
        optimizer = sgd(model)
        for _ in range(20):
            infer(Cell())
            nn.MSELoss()(features[:2](model(X)), X).backward()
            optimizer.step()
    assert run.flops == [(TOWER + 4 * LAYER, 2 * TOWER + 2 * LAYER, 0)] * 20
    assert [path for path, row in run.rows.items() if row["depth"] == 0] == [
        "Cell",
        "Tower",
        "Sequential",
        "optimizer",
        "(other)",
    ]
    assert run.rows["Cell"]["forward_flops"] == 2 * LAYER


def test_without_an_optimizer_each_call_is_a_step(follow):
    with follow() as run:
        first, second = Tower(), Cell()
        infer(first, 2)
        with torch.inference_mode():
            for _ in range(2):
                by_pieces(first, X)
        for _ in range(2):
            second(X).sum().backward()
    assert run.flops == [(TOWER, 0, 0)] * 4 + [(2 * LAYER, 4 * LAYER, 0)] * 2
    # Nothing has told when the last backward ended.
    assert [step["time_ms"] is None for step in run.steps] == [False] * 5 + [True]


def test_training_after_precomputed_embeddings_is_a_new_run(follow, tmp_path):
    with follow() as run:
        encoder, model = Cell(), Tower()
        infer(encoder, 5)
        optimizer = sgd(model)
        for _ in range(3):
            train_once(model, optimizer)
    assert run.flops == [TRAINED] * 3
    assert list(map(phases, lines_of(tmp_path / "previous" / "1"))) == [(2 * LAYER, 0, 0)] * 5


@pytest.mark.parametrize(("in_evaluation", "statuses"), [(False, ["failed"]), (True, [])])
def test_an_error_fails_the_step_that_it_ends(follow, in_evaluation, statuses):
    with follow(warmup_steps=0) as run:
        model = Tower()
        train_once(model, sgd(model))
        with torch.set_grad_enabled(not in_evaluation):
            model(X)
        raise MemoryError
    assert [step["status"] for step in run.steps] == ["ok", *statuses]


class Unruly(Tower):
    """It tries a layer before it is complete, and gives `nn.Module`'s methods other meanings."""

    def __init__(self):
        nn.Module.__init__(self)
        self.stem = layer()
        self.stem(X)
        self.cells, self.top = nn.ModuleList([Cell(), Cell()]), layer()

    def parameters(self):
        return {"top": self.top.weight}

    modules = children = named_modules = named_children = None
    __hash__ = None

    def __len__(self):
        return 0


def test_a_model_is_taken_as_it_is_when_it_trains(follow):
    with follow() as run:
        optimizer = torch.optim.SGD([X], lr=0)
        model = Unruly()
        train_once(model, optimizer)
        model.top = Cell()
        gc.collect()
        for _ in range(2):
            train_once(model, optimizer)
    assert run.flops == [TRAINED] + [(7 * LAYER, 14 * LAYER, 0)] * 2
    assert run.rows["Unruly"]["parameters"] == 7 * 64
    assert (
        run.rows["Unruly.top.second"]["forward_flops"]
        == run.rows["Unruly.cells.1.first"]["forward_flops"]
        == LAYER
    )


def test_a_pattern_that_matches_nothing_only_warns(follow):
    with pytest.warns(UserWarning, match='parts pattern "vae"'), follow(parts=["vae"]) as run:  # noqa: PT031
        model = Tower()
        train_once(model, sgd(model))
    assert run.flops == [TRAINED]
    assert "pattern_unmatched" in run.codes


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ({"input_ids": 0}, (2 * 21, 2 * 3)),
        ({"input_ids": 0, "position_ids": 0}, (2 * 21, None)),
        ({"ids": 0}, (None, None)),
    ],
)
def test_tokens_and_samples_are_recorded_where_they_are_certain(follow, batch, expected):
    batch = dict.fromkeys(batch, torch.zeros(3, 7, dtype=torch.long))
    with follow() as run:
        model, teacher = (Net(lambda net, **batch: net.top(X), top=layer()) for _ in range(2))
        optimizer = sgd(model)
        for _ in range(2):
            with torch.no_grad():
                teacher(**batch)
            model(**batch).sum().backward()
        optimizer.step()
    assert (run.steps[0]["tokens"], run.steps[0]["samples"]) == expected


def test_a_step_whose_error_the_script_catches_ends_with_the_next(follow):
    with follow() as run:
        model = Tower()
        optimizer = sgd(model)
        with suppress(RuntimeError):
            model(torch.ones(5, 9))
        train_once(model, optimizer)
    assert run.flops == [TRAINED]


def test_a_short_step_at_the_end_of_an_epoch_makes_no_room_for_validation(follow):
    with follow() as run:
        model, teacher = Tower(), Tower()
        optimizer = sgd(model)
        for _ in range(3):
            for batches in (4, 4, 4, 4, 2):
                for _ in range(batches):
                    infer(teacher)
                    model(X).sum().backward()
                optimizer.step()
            infer(teacher, 4)
    assert [flops[0] // TOWER for flops in run.flops] == [8, 8, 8, 8, 4] * 3


@pytest.mark.parametrize("is_before_backward", [True, False])
def test_evaluation_in_the_midst_of_a_step_stays_out_of_it(follow, is_before_backward):
    with follow() as run:
        model = Tower()
        optimizer = sgd(model)
        for i in range(8):
            infer(model, 0 if is_before_backward else 1)  # It is its own teacher.
            loss = model(X).sum()
            if not is_before_backward:
                loss.backward()
            with torch.no_grad():
                if i % 4 == 3:
                    model(X.repeat(10, 1))
            if is_before_backward:
                loss.backward()
            optimizer.step()
    assert run.flops == [((1 if is_before_backward else 2) * TOWER, 2 * TOWER, 0)] * 8
    assert [step["eval_flops"] for step in run.steps] == [0, 0, 0, 10 * TOWER] * 2


def test_a_loop_inside_a_forward_has_its_steps(follow):
    class Trainer(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = Tower()
            self.optimizer = sgd(self.model)

        def forward(self):
            for i in range(8):
                train_once(self.model, self.optimizer)
                infer(self.model, 3 * (i == 4))

    with follow() as run:
        Trainer()()
    assert run.flops == [TRAINED] * 8


def test_an_optimizer_around_others_ends_the_step(follow):
    class Both(torch.optim.Optimizer):
        def __init__(self, model):
            super().__init__(model.parameters(), {})
            self.inner = [sgd(model.cells), sgd(model.top)]

        def step(self):
            for each in self.inner:
                each.step()
            torch.ones(5, 8) @ torch.ones(8, 8)

    with follow() as run:
        model = Tower()
        optimizer = Both(model)
        for _ in range(3):
            train_once(model, optimizer)
    assert [step["optimizer_flops"] for step in run.steps] == [LAYER] * 3


@pytest.mark.parametrize(("is_one_model", "steps"), [(False, 22), (True, 5)])
def test_an_optimizer_whose_turn_never_comes(follow, is_one_model, steps):
    with follow() as run:
        first, second = Tower(), Tower()
        second = first if is_one_model else second
        early, late = sgd(first.top), sgd(second)
        for _ in range(0 if is_one_model else 3):
            train_once(first, early)
        for _ in range(21 if is_one_model else 20):
            train_once(second, late)
    assert (len(run.steps), "round_assumed" in run.codes) == (steps, is_one_model)


@pytest.mark.parametrize(("is_same_text", "tokens"), [(True, 40), (False, None)])
def test_the_tokens_of_two_models_are_known_only_if_both_read_them(follow, is_same_text, tokens):
    class Reader(Tower):
        def forward(self, input_ids):
            return super().forward(input_ids)

    with follow() as run:
        first, second, other = Reader(), Reader(), X.repeat(3, 1)
        optimizer = sgd(nn.ModuleList([first, second]))
        for _ in range(2):
            loss = first(input_ids=X).sum() + second(input_ids=X if is_same_text else other).sum()
            loss.backward()
            optimizer.step()
    assert [step["tokens"] for step in run.steps] == [tokens] * 2
