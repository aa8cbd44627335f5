"""A report as a page, in a notebook, and on a stdout that is not UTF-8."""

import contextlib
import io
import pickle
import re
import sys
from html.parser import HTMLParser

import flopwatch
import pytest
import torch
from torch import nn

NAME = '"></iframe><style>&lt;é'


def report_of(output=None):
    net = nn.Linear(8, 8)
    with flopwatch.Profiler({NAME: net}, output=output) as profiler:
        for _ in range(3):
            with profiler.step():
                torch.eye(3).to_sparse().mm(net(torch.ones(3, 8)).detach())  # It is uncounted.
    return profiler.report()


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_is_that_of_the_runs_folder_less_its_charts(tmp_path):
    report = report_of(tmp_path)
    written = (tmp_path / "report.html").read_text("utf-8")
    charts = r"<h2>Over the run.*?(?=<h2>)"
    assert report.to_html() == re.sub(charts, "", written, flags=re.DOTALL)
    assert NAME in Markup(report.to_html()).texts
    assert NAME in Markup(pickle.loads(pickle.dumps(report)).to_html()).texts


def test_a_count_has_a_page():
    page = flopwatch.count(nn.Linear(8, 8), torch.ones(2, 8), backward=False).to_html()
    assert ("td", {"data-value": str(2 * 2 * 8 * 8)}) in Markup(page).tags


@pytest.mark.slow
def test_a_notebook_shows_the_page_in_a_frame(tmp_path, monkeypatch):
    from jupyter_client import KernelManager

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    cell = f"""
import flopwatch, torch
net = torch.nn.Linear(8, 8)
with flopwatch.Profiler({{{NAME!r}: net}}) as profiler, profiler.step():
    net(torch.ones(3, 8))
print(profiler.report().to_html(), end="")
profiler.report()"""
    kernel, messages = KernelManager(ip="127.0.0.1"), []
    kernel.start_kernel()
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=300)
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=300)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    contents = [message["content"] for message in messages]
    (shown,) = [content["data"] for content in contents if "data" in content]
    page = "".join(content["text"] for content in contents if content.get("name") == "stdout")
    # The frame is all that enters the notebook's own document.
    ((tag, attributes),) = Markup(shown["text/html"]).tags
    assert (tag, attributes["sandbox"], attributes["srcdoc"]) == ("iframe", "allow-scripts", page)
    assert NAME in Markup(page).texts
    assert NAME in shown["text/plain"]


def printed(encoding, show):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)):
        print(show())
        sys.stdout.seek(0)
        return sys.stdout.read()


@pytest.mark.parametrize(("encoding", "letter"), [("ascii", "\\xe9"), ("latin-1", "é")])
def test_a_report_prints_on_any_stdout(encoding, letter):
    report = report_of()
    for show in (lambda: report, report.tree):
        in_utf8 = printed("utf-8", show)
        assert {"≥", "é"} <= set(in_utf8)
        assert printed(encoding, show) == in_utf8.replace("≥", ">").replace("é", letter)


def test_a_comparison_prints_on_any_stdout():
    comparison = flopwatch.compare({"a": lambda: torch.eye(8) @ torch.eye(8)}, steps=5)
    assert " +- " in printed("ascii", lambda: comparison)
    assert " ± " in printed("latin-1", lambda: comparison)
