"""The example and the README's Python snippet run as they are written."""

import json
import re
import runpy
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]


def test_wan_with_lora(tmp_path):
    runpy.run_path(ROOT / "examples" / "wan_lora.py")["main"](tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    modules = {module["path"]: module for module in report["modules"]}
    assert modules["vae"]["backward_flops"] == modules["text_encoder"]["backward_flops"] == 0
    # 128 tokens of width 256. A frozen layer passes a gradient on, and an adapter also takes one.
    base, adapter = (
        modules[f"dit.blocks.1.attn1.to_q.{part}"] for part in ("base_layer", "lora_A")
    )
    assert base["backward_flops"] == base["forward_flops"] == 2 * 128 * 256 * 256
    assert adapter["backward_flops"] == 2 * adapter["forward_flops"] == 4 * 128 * 256 * 8
    assert [warning["code"] for warning in report["warnings"]] == ["rates_differ"]


def test_the_readme(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    dit = torch.nn.Linear(4, 2)
    exec(
        snippet,
        {
            "dit": dit,
            "vae": torch.nn.Identity(),
            "loader": torch.ones(2, 3, 4),
            "train_on": lambda x: dit(x).sum(),
        },
    )
    assert "forward 48," in capsys.readouterr().out
