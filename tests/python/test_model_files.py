"""`flopwatch bench` on files that Python has exported."""

import json
import os
import subprocess
from pathlib import Path

import flopwatch
import pytest
import torch
from torch import nn
from torch.jit._trace import trace  # The newest torch has no public name for it.

COMMAND = os.environ.get("FLOPWATCH_COMMAND")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not COMMAND, reason="`make test` sets FLOPWATCH_COMMAND"),
]

FLOPS = 2 * 4 * 6 * (16 * 32 + 32 * 8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model files")
    model = nn.Sequential(nn.Embedding(10, 16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8))
    words = torch.zeros(4, 6, dtype=torch.int64)
    program = torch.export.export(model, (words,))
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "model.pt2"))
    torch.export.save(program, folder / "uncompiled.pt2")
    trace(model, words).save(str(folder / "model.pt"))
    torch.save(model.state_dict(), folder / "weights.pt")
    (folder / "count.json").write_text(flopwatch.count(model, words).to_json())
    for name in ("model.pt2", "model.pt", "count.json"):
        (folder / f"cut-{name}").write_bytes((folder / name).read_bytes()[:900])
    return folder


def bench(folder, arguments):
    command = [Path(COMMAND).absolute(), "bench", "--steps=2", *arguments.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("arguments", "source", "flops"),
    [
        ("model.pt2 --flops count.json", "replayed", FLOPS),
        ("model.pt2", "incomplete", 0),
        ("model.pt", "observed", FLOPS),
    ],
)
def test_a_file_runs_forward(folder, arguments, source, flops):
    result = bench(folder, f"--input 4x6:int64 {arguments} --output run")
    assert result.returncode == 0, result.stderr
    summary = json.loads((folder / "run/report.json").read_text())["summary"]
    assert (summary["flops_source"], summary["forward_flops"]) == (source, flops)
    assert (summary["steps"], summary["backward_flops"]) == (2, 0)
    rate = pytest.approx(flops / summary["time_ms"] / 1e9) if flops else None
    assert summary["tflops_model"] == rate


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.pt2 --input 4x6:int64", "there is no model file missing.pt2"),
        ("cut-model.pt2 --input 4x6:int64", "cannot load cut-model.pt2 as an AOTInductor package"),
        ("uncompiled.pt2 --input 4x6:int64", "cannot load uncompiled.pt2"),
        ("cut-model.pt --input 4x6:int64", "cannot load cut-model.pt as TorchScript"),
        ("weights.pt --input 4x6:int64", "cannot load weights.pt as TorchScript"),
        ("model.pt2", "give the shape"),
        ("model.pt2 --input 4xsix", "is no shape"),
        ("model.pt2 --input 2x6:int64", "do not fit model.pt2"),
        ("model.pt2 --input 24:int64", "do not fit model.pt2"),
        ("model.pt2 --input 4x6x2:int64", "do not fit model.pt2"),
        ("model.pt2 --input 4x6", "do not fit model.pt2"),
        ("model.pt2 --input 4x6:int64 --input 3", "do not fit model.pt2"),
        ("model.pt --input 4x6", "do not fit model.pt"),
        ("model.pt2 --input 4x6:int64 --flops cut-count.json", "cut-count.json, line "),
        ("model.pt2 --input 4x6:int64 --flops missing.json", "missing.json: No such file"),
    ],
)
def test_bad_input_is_named(folder, arguments, message):
    result = bench(folder, f"{arguments} --output never")
    assert result.returncode == 2, result.stderr
    assert message in result.stderr.splitlines()[-1]
    assert not (folder / "never").exists()
