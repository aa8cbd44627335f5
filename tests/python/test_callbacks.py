"""The callbacks, on their frameworks' less usual paths."""

from contextlib import suppress

import flopwatch
import lightning
import pytest
import torch
import transformers
from flopwatch.integrations import lightning as for_lightning
from flopwatch.integrations import transformers as for_trainer
from flopwatch.integrations._loop import ProfiledLoop
from processes import lines_of
from support import phases, profile
from torch.utils.data import DataLoader
from towers import TOWER, TRAINED, Tower, X, sgd

pytestmark = pytest.mark.slow


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.tower = Tower()

    def training_step(self, batch, index):
        return self.tower(X).sum()

    def validation_step(self, batch, index):
        self.tower(X)

    def configure_optimizers(self):
        return sgd(self)


class WithBareOptimizer(Task):
    automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(self.tower(X).sum())
        if index % 2:
            self.optimizers(use_pl_optimizer=False).step()


class EndsEpochsEarly(Task):
    def on_train_batch_start(self, batch, index):
        return -1 if index == 2 else None


def fit(task, folder, validation=None, **options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    callbacks = [for_lightning.FlopwatchCallback(output=folder)]
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, callbacks=callbacks, **quiet, **options
    )
    trainer.fit(task, DataLoader(range(4)), validation)
    return lines_of(folder)


def test_lightning_validates_in_the_midst_of_a_step(tmp_path):
    steps = fit(
        Task(), tmp_path, DataLoader(range(5)), accumulate_grad_batches=2, val_check_interval=3
    )
    assert list(map(phases, steps)) == [(2 * TOWER, 4 * TOWER, 0)] * 4
    assert [step["eval_flops"] for step in steps] == [0, 5 * TOWER] * 2


@pytest.mark.parametrize(("task", "batches"), [(WithBareOptimizer, 2), (EndsEpochsEarly, 1)])
def test_lightning_leaves_no_step_open(tmp_path, task, batches):
    steps = fit(task(), tmp_path)
    assert list(map(phases, steps)) == [(batches * TOWER, 2 * batches * TOWER, 0)] * 4
    assert [step["step"] for step in steps] == [1, 2, 3, 4]
    assert "failed" not in {step["status"] for step in steps}


class Hungry(Tower):
    def forward(self, labels):
        if self.training and len(labels) > 2:
            raise torch.OutOfMemoryError
        return {"loss": super().forward(X).sum()}


def run_trainer(folder, batch_size, evaluation=None, **options):
    arguments = transformers.TrainingArguments(
        folder / "trainer",
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=1,
        max_steps=3,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        **options,
    )
    callback = for_trainer.FlopwatchCallback(output=folder)
    trainer = transformers.Trainer(
        Hungry(),
        arguments,
        train_dataset=[{"labels": 0}] * 16,
        eval_dataset=evaluation,
        callbacks=[callback],
    )
    with suppress(torch.OutOfMemoryError):
        trainer.train()
    return callback


@pytest.mark.parametrize("datasets", [1, 2])
def test_trainer_evaluates_between_steps(tmp_path, datasets):
    data = [{"labels": 0}] * 4
    run_trainer(
        tmp_path,
        2,
        data if datasets == 1 else {"a": data, "b": data},
        eval_strategy="steps",
        eval_steps=2,
        eval_on_start=True,
    )
    steps = lines_of(tmp_path)
    assert list(map(phases, steps)) == [TRAINED] * 3
    assert [step["eval_flops"] // (4 * datasets) for step in steps] == [TOWER, 0, TOWER]


@pytest.mark.parametrize(("is_opaque", "logged"), [(False, 0), (True, 1)])
def test_the_logs_say_whether_flops_are_missing(is_opaque, logged):
    loop = ProfiledLoop(None, {"warmup_steps": 0})
    loop.start(tower := Tower())
    loop.begin_step()
    tower(X)
    if is_opaque:
        torch.eye(2).to_sparse().mm(torch.ones(2, 2))
    loop.end_step()
    loop.close()
    assert loop.figures()["flopwatch/incomplete"] == logged
    assert loop.figures()["flopwatch/tflops_model"] > 0


def test_a_second_trainer_follows_one_that_ran_out_of_memory(tmp_path):
    first = run_trainer(tmp_path, 4)
    run_trainer(tmp_path, 2)
    assert first.profiler.last_step()["status"] == "failed"
    assert list(map(phases, lines_of(tmp_path))) == [TRAINED] * 3


def test_so_does_a_profiler(tmp_path):
    first = run_trainer(tmp_path, 4)
    assert profile(lambda: flopwatch.add_flops(7)).flops == (7, 0, 0)
    first.profiler.close()
