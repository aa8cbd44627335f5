"""Writes training scripts from parts, which know their own truth by construction.

As a program, it judges so many of them, or prints the one of `--show`.
"""

import argparse
import collections
import random
import tempfile
import textwrap
import warnings
from pathlib import Path

from following import following
from towers import LAYER

# A script counts its own work in towers. Every input needs a gradient, so a backward is two.
PRELUDE = """
import functools, threading, time, torch
from torch import nn
from towers import LAYER, TOWER, Tower, X, by_pieces

class Student(Tower): pass
class Critic(Tower): pass
class Teacher(Tower): pass

class Slow(Tower):
    def forward(self, x):
        time.sleep(0.03)
        return super().forward(x)

class Method(nn.Module):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)
    def forward(self, model, x):
        return model(x)

class Multiplying(torch.optim.SGD):
    def step(self):
        X.detach() @ torch.eye(8)
        truth.add(optimizer=LAYER)

class Fused(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {})
        for weight in self.param_groups[0]["params"]:
            weight.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

student, critic = Student(), Critic()
teacher, slow = Teacher().requires_grad_(False).eval(), Slow().requires_grad_(False)
kept = torch.zeros(5, 8)
"""

CALLS = {
    "whole": "model(x)",
    "pieces": "by_pieces(model, x)",
    "method": "model.encode(x)",
    "wrapper": "method(model, x)",
}

# How the optimizers of `model` are made, and what follows its last backward.
UPDATES = {
    "plain": ("[torch.optim.SGD(model.parameters(), 0)]", "own[0].step(); own[0].zero_grad()"),
    "shards": (
        "[Multiplying([each], 0) for each in model.parameters()]",
        "for each in own: each.step()",
    ),
    "scaler": (
        "[torch.optim.SGD(model.parameters(), 0)]",
        "scaler.step(own[0]); scaler.update(); own[0].zero_grad()",
    ),
    "in_backward": (
        "[each.register_post_accumulate_grad_hook(lambda _, own=Multiplying([each], 0): own.step())"
        " for each in model.parameters()]",
        "pass",
    ),
    "fused": ("[Fused(model.parameters())]", "pass"),
    "by_hand": ("[]", "model.zero_grad()"),
}

# How a pass without gradients gets to the loss.
CARRIERS = {
    "direct": "teacher(X)",
    "computed": "torch.cat([teacher(X).tanh()] * 2)[:5].clone()",
    "buffer": "kept.copy_(teacher(X))",
    "dict": "{'target': by_pieces(teacher, X)}['target']",
    "indices": "teacher(X).argmax(-1, keepdim=True).float()",
    "list": "torch.tensor(slow(X).tolist())",
}


class Truth:
    def __init__(self):
        self.steps, self.total = [], 0
        self._open = collections.Counter()

    def add(self, **flops):
        self._open.update(flops)
        self.total += sum(flops.values())

    def add_product_before_call(self):
        """A run begins with the first call of a model, and all before that is its start-up."""
        has_begun = bool(self.steps or self._open)
        self.add(forward=LAYER * has_begun, backward=LAYER)
        self.total += LAYER * (not has_begun)

    def end_step(self, kind, status="ok"):
        step, self._open = self._open, collections.Counter()
        keys = ("forward", "backward", "optimizer", "eval")
        self.steps.append((kind, status == "failed", *(step[key] for key in keys)))


def script_of(seed):
    choose, chance = (rng := random.Random(seed)).choice, lambda share: rng.random() < share
    schedule = choose(["one", "one", "both", "experts", "branches"])
    call, update = choose(list(CALLS)), choose(list(UPDATES))
    steps = rng.randint(9, 14)
    micro_batches = 1 if update in ("in_backward", "fused") else choose([1, 1, 2, 3])
    has_loader = schedule == "branches" or chance(0.4)
    names = {
        name: f"Method.{name}" if call == "wrapper" else name.title()
        for name in ("student", "critic")
    }

    def now_and_then():
        period = rng.randint(3, 5)
        return f"i % {period} == {rng.randrange(1, period)}"

    functions = [
        "method = Method(student=student, critic=critic)" if call == "wrapper" else "",
        "scaler = torch.amp.GradScaler('cpu')",
        f"optimizers = {{model: {UPDATES[update][0]} for model in (student, critic)}}",
        f"names = {{student: {names['student']!r}, critic: {names['critic']!r}}}",
        "@logged" if chance(0.3) else "",
        f"def run(model, x):\n    return {CALLS[call]}",
    ]
    validates = chance(0.5)
    micro = ["x = X"]
    # Only a loader shows that validation is over, before the next call of a model.
    if chance(0.2) and (has_loader or not validates):
        micro += ["x = x @ torch.eye(8)", "truth.add_product_before_call()"]
    if chance(0.6):
        functions.append(
            f"@torch.no_grad()\ndef make_target():\n    return {CARRIERS[choose(list(CARRIERS))]}"
        )
        when = choose(["True", now_and_then()])
        micro.append(f"if {when}: x = x + make_target(); truth.add(forward=TOWER)")
    if chance(0.15):
        failing = "with contextlib.suppress(RuntimeError): run(model, torch.ones(5, 9))"
        functions.append("import contextlib")
        micro.append(f"if {now_and_then()}:\n    {failing}")
    micro.append("loss = run(model, x).mean(); truth.add(forward=TOWER)")
    peek = "with torch.no_grad(): teacher(X).mean().item()"
    if chance(0.2):
        micro.append(f"if {now_and_then()}:\n    {peek}\n    truth.add(eval=TOWER)")
    if chance(0.2):
        micro.append("time.sleep(0.001)")
    scaled = "scaler.scale(loss * (torch.inf if i == 4 else 1))" if update == "scaler" else "loss"
    micro.append(f"{scaled}.backward(); truth.add(backward=2 * TOWER)")
    body = textwrap.indent("\n".join(micro), " " * 8)
    functions.append(
        f"def train(model, i):\n    for _ in range({micro_batches}):\n{body}\n"
        f"    own = optimizers[model]\n    {UPDATES[update][1]}"
    )

    loop = {
        "one": ["train(student, i); truth.end_step(names[student])"],
        "both": [
            "train(critic, i)",
            "train(student, i); truth.end_step(names[critic] + '+' + names[student])",
        ],
        "experts": [
            f"model = critic if {now_and_then()} else student",
            "train(model, i); truth.end_step(names[model])",
        ],
        "branches": [
            f"if {now_and_then()}: train(critic, i); truth.end_step(names[critic])",
            "else: train(student, i); truth.end_step(names[student])",
        ],
    }[schedule]
    if validates:
        mode = choose(["torch.no_grad()", "torch.inference_mode()", "torch.enable_grad()"])
        functions.append(
            "def validate():\n    for each in (student, critic): each.eval()\n"
            + ("    method.eval()\n" if call == "wrapper" else "")
            + f"    with {mode}:\n        for _ in range(3): run(student, X + teacher(X))\n"
            "    truth.add(eval=6 * TOWER)\n    for each in (student, critic): each.train()"
            + ("\n    method.train()" if call == "wrapper" else "")
        )
        loop.append(f"if {choose(['True', now_and_then()])}: validate()")
    if chance(0.2):
        functions.append("def act():\n    with torch.no_grad(): slow(X)\n    truth.add(eval=TOWER)")
        loop.append("actor = threading.Thread(target=act); actor.start(); actor.join()")
    if chance(0.2):
        loop.append(f"if {now_and_then()}: time.sleep(0.01)")

    source = f"torch.utils.data.DataLoader(range({steps}))" if has_loader else f"range({steps})"
    main = [f"for i in map(int, {source}):", textwrap.indent("\n".join(loop), "    ")]
    if chance(0.3):
        main.insert(0, "X.detach() @ torch.eye(8); truth.total += LAYER")
    if chance(0.2):
        main.append("run(student, X); truth.add(forward=TOWER)")
        main.append("truth.end_step(names[student], 'failed'); raise MemoryError")
    elif chance(0.3):
        main.append("with torch.no_grad(): run(student, X); truth.total += TOWER")
    return "\n".join([PRELUDE, *filter(None, functions), *main, ""])


def outcome_of(seed, folder):
    """ "right", "warned" if a warning names the function in doubt, or else what is wrong."""
    truth = Truth()
    with warnings.catch_warnings(), following(folder) as run:
        warnings.simplefilter("ignore")
        exec(compile(script_of(seed), f"loop_{seed}.py", "exec"), {"truth": truth})
    totals = run.report["totals"]
    if totals["flops"] != truth.total:
        return f"totals has {totals['flops']} FLOPs, and not {truth.total}"
    if abs(sum(totals["ms"].values()) - totals["wall_ms"]) > 1e-6 * totals["wall_ms"]:
        return f"the times of totals do not add up: {totals}"
    keys = [f"{phase}_flops" for phase in ("forward", "backward", "optimizer", "eval")]
    found = [
        (step["kind"], step["status"] == "failed", *(step[key] for key in keys))
        for step in run.steps
    ]
    if found == truth.steps:
        return "right"
    if "make_target" in run.said.get("evaluation_assumed", "") and len(found) == len(truth.steps):
        return "warned"
    wrong = [
        (i, *pair)
        for i, pair in enumerate(zip(found, truth.steps, strict=False))
        if len(set(pair)) > 1
    ]
    return f"{len(found)} steps for {len(truth.steps)}; the first that differs: {wrong[:1]}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("scripts", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--show", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.show is not None:
        print(script_of(options.show))
        return
    counts = collections.Counter()
    for seed in range(options.first, options.first + options.scripts):
        with tempfile.TemporaryDirectory() as folder:
            outcome = outcome_of(seed, Path(folder))
        counts[outcome if outcome in ("right", "warned") else "wrong"] += 1
        if outcome not in ("right", "warned"):
            print(f"seed {seed}: {outcome}")
    print(dict(counts))
    raise SystemExit(counts["wrong"] > 0 or counts["warned"] > 0.05 * options.scripts)


if __name__ == "__main__":
    main()
