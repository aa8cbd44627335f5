"""Models and back ends for the tests of compiled code."""

import flopwatch
import torch
from support import Result
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

aten = torch.ops.aten

WIDTH, TOKENS = 8, 5


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.breaks = breaks
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        hidden = self.up(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.down((hidden @ hidden.T).softmax(-1) @ hidden)


def block_flops(tokens=TOKENS):
    return 2 * (2 * tokens * WIDTH * 2 * WIDTH) + 2 * (2 * tokens * tokens * 2 * WIDTH)


class Stack(nn.Module):
    def __init__(self, depth=3, breaks=False, call=nn.Module.__call__):
        super().__init__()
        self.blocks = nn.ModuleList(Block(breaks) for _ in range(depth))
        self.call = call

    def forward(self, x):
        for block in self.blocks:
            x = block(x) if self.call is nn.Module.__call__ else self.call(block, x)
        return x


def tokens(count=TOKENS):
    return torch.randn(count, WIDTH, requires_grad=True)


def _product(a, b):
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def _without_products(graph, inputs):
    replacements = {
        aten.mm.default: _product,
        aten.bmm.default: _product,
        aten.addmm.default: lambda bias, a, b: bias + _product(a, b),
    }
    for node in graph.graph.nodes:
        node.target = replacements.get(node.target, node.target)
    graph.recompile()
    return make_boxed_func(graph.forward)


class Hiding:
    """A back end that, like TensorRT, sends no product through the dispatcher."""

    def __init__(self):
        self.graphs = []

    def __call__(self, graph, inputs):
        self.graphs.append(graph.code)
        compiled = aot_autograd(fw_compiler=_without_products)(graph, inputs)
        return lambda *args: compiled(*args)


class Run(Result):
    """The report of some steps, with their lines."""

    def __init__(self, models, step, steps=3, **options):
        self.steps = []
        with flopwatch.Profiler(models, **options) as profiler:
            profiler.on_step(self.steps.append)
            for _ in range(steps):
                with profiler.step():
                    step()
        self.text = str(profiler.report())
        super().__init__(profiler.report())

    def column(self, key):
        return [step[key] for step in self.steps]
