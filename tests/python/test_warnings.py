"""The table of warning codes, and when two warnings are one."""

import re
import runpy
from pathlib import Path

import flopwatch
import pytest
import torch

ROOT = Path(__file__).parents[2]
LISTING = runpy.run_path(ROOT / "tools" / "list_warnings.py")


def codes_in(pattern, suffixes, *folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    texts = (path.read_text() for path in paths if path.suffix in suffixes)
    return {code for text in texts for code in re.findall(pattern, text)}


def test_the_manual_lists_the_table():
    page = (ROOT / "docs" / "files.md").read_text()
    assert LISTING["with_table"](page) == page, "run tools/list_warnings.py"


def test_the_table_has_just_the_codes_that_are_raised():
    in_python = codes_in(r'session\.warn\(\s*"(\w+)"', {".py"}, "python")
    in_cpp = codes_in(r"\bCode::(\w+)", {".cpp", ".h"}, "hooks", "profiler", "reports")
    assert in_python | in_cpp == set(LISTING["meanings"]())


def test_names_with_a_colon_get_a_warning_each():
    model = torch.nn.Linear(2, 2)
    with pytest.warns(UserWarning, match="attached already"):
        profiler = flopwatch.Profiler({"net": model, "copy: a": model, "copy: b": model})
    with profiler:
        warnings = profiler.report().to_dict()["warnings"]
    messages = [each["message"] for each in warnings if each["code"] == "attached_twice"]
    assert [message[:7] for message in messages] == ["copy: a", "copy: b"]
