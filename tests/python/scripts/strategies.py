"""One rank of a job that trains a model in each parallel way, into a folder for each."""

import json
import sys
import time
from pathlib import Path

import flopwatch
import torch
from torch import distributed, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard
from torch.distributed.nn.functional import all_to_all_single
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

TOKENS, WIDTH, HEAD = 8, 16, 4


def swap(x):
    """From some tokens of all heads to all tokens of some heads, or back."""
    parts = x.unflatten(1, (2, -1)).transpose(0, 1).contiguous()
    return all_to_all_single(torch.empty_like(parts), parts).flatten(0, 1)


class Block(nn.Module):
    splits_sequence = False

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        exchange = swap if self.splits_sequence else lambda heads: heads
        heads = [exchange(part(x).unflatten(1, (-1, HEAD))) for part in (self.q, self.k, self.v)]
        attended = nn.functional.scaled_dot_product_attention(
            *(h.transpose(0, 1)[None] for h in heads)
        )
        return x + self.out(exchange(attended[0]).transpose(0, 1).flatten(1))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def prepared(strategy, option, mesh):
    torch.manual_seed(0)
    model = Model()
    for index, block in enumerate(model.blocks):
        block.splits_sequence = strategy == "sequence"
        if strategy == "tensor":
            plan = {name: ColwiseParallel() for name in "qkv"} | {"out": RowwiseParallel()}
            parallelize_module(block, mesh, plan)
        if option == "checkpoint":
            model.blocks[index] = checkpoint_wrapper(block)
        if strategy == "fsdp":
            if option == "compile":
                block.compile(backend="aot_eager")
            fully_shard(model.blocks[index], mesh=mesh)
    if strategy == "fsdp":
        fully_shard(model, mesh=mesh)
    if strategy == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
        return torch.compile(model, backend="aot_eager") if option == "compile" else model
    return model


def train(folder, model, tokens, micro_batches, steps=3, before_step=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with flopwatch.Profiler(model, output=folder, blocks=Block, log_every=1) as profiler:
        for _ in range(steps):
            if before_step:
                before_step()
            with profiler.step():
                for _ in range(micro_batches):
                    model(torch.randn(tokens, WIDTH, requires_grad=True)).sum().backward()
                optimizer.step()
    merged = profiler.report(all_ranks=True).to_dict()
    (folder / f"live{distributed.get_rank()}.json").write_text(json.dumps(merged))


def main(output):
    distributed.init_process_group("gloo")
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
    for strategy in ("ddp", "fsdp", "tensor", "sequence"):
        for option in ("plain", "accumulate", "checkpoint", "compile"):
            if option != "compile" or strategy in ("ddp", "fsdp"):
                tokens = TOKENS // 2 if strategy == "sequence" else TOKENS
                model = prepared(strategy, option, mesh)
                train(output / f"{strategy}-{option}", model, tokens, 1 + (option == "accumulate"))

    def dawdle(*call):
        time.sleep(0.15 * distributed.get_rank())

    for strategy in ("ddp", "fsdp"):
        model = prepared(strategy, "plain", mesh)
        next(m for m in model.modules() if isinstance(m, Block)).register_forward_hook(dawdle)
        train(output / f"{strategy}-slow-block", model, TOKENS, 1, 7)
    train(output / "ddp-slow-data", prepared("ddp", "plain", mesh), TOKENS, 1, 7, dawdle)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
