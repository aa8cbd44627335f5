"""Trains one model under a framework: four steps of two micro-batches of three samples.

python frameworks.py trainer|lightning|accelerate
"""

import sys
import tempfile

import torch
from torch import nn

SAMPLES = [{"x": torch.ones(8), "labels": torch.ones(4)} for _ in range(24)]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.loss = nn.Linear(8, 16), nn.Linear(16, 4), nn.MSELoss()

    def forward(self, x, labels):
        return {"loss": self.loss(self.down(self.up(x)), labels)}


def with_trainer(callbacks=()):
    from transformers import Trainer, TrainingArguments

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=3,
            gradient_accumulation_steps=2,
            num_train_epochs=1,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
        )
        trainer = Trainer(Net(), arguments, train_dataset=SAMPLES, callbacks=list(callbacks))
        trainer.train()
    return trainer


def with_lightning(callbacks=(), logger=False):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(**batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        accumulate_grad_batches=2,
        log_every_n_steps=1,
        callbacks=list(callbacks),
        logger=logger,
        enable_checkpointing=False,
    )
    trainer.fit(Task(), torch.utils.data.DataLoader(SAMPLES, 3))


def with_accelerate():
    from accelerate import Accelerator

    accelerator, net = Accelerator(gradient_accumulation_steps=2, cpu=True), Net()
    net, optimizer, loader = accelerator.prepare(
        net, torch.optim.AdamW(net.parameters()), torch.utils.data.DataLoader(SAMPLES, 3)
    )
    for batch in loader:
        with accelerator.accumulate(net):
            accelerator.backward(net(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"]()
