"""`flopwatch watch` as a process, in both commands. Its figures are tested in C++."""

import os
import signal
import subprocess
import sys

import flopwatch
import pytest
import torch
from terminal import Terminal

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import _flopwatch_command as c; c.main()"


@pytest.fixture(params=["python", "c++"])
def watch(request):
    if request.param == "python":
        return [sys.executable, "-c", WITHOUT_TORCH, "watch"]
    if "FLOPWATCH_COMMAND" not in os.environ:
        pytest.skip("`make test` sets FLOPWATCH_COMMAND")
    return [os.environ["FLOPWATCH_COMMAND"], "watch"]


def train(profiler, steps):
    for _ in range(steps):
        with profiler.step():
            torch.ones(8, 8) @ torch.ones(8, 8)


def test_a_terminal_is_redrawn_and_goes_on_to_the_next_run(watch, tmp_path):
    with Terminal([*watch, tmp_path / "run"], rows=40, columns=200) as terminal:
        terminal.wait_for("waiting for the first step")
        with flopwatch.Profiler({}, output=tmp_path / "run", log_every=0) as profiler:
            train(profiler, 30)
            terminal.wait_for("\n30 ")
            assert len(terminal.screen()) > 20
            terminal.resize(12, 60)
            terminal.wait_until(lambda lines: len(lines) < 12)
            assert max(map(len, terminal.screen())) <= 60
            train(profiler, 1)
        terminal.wait_for("The run has closed after step 31")
    with Terminal([*watch, tmp_path / "run"], rows=40, columns=200) as terminal:
        terminal.wait_for("The run has closed after step 31")
        with flopwatch.Profiler({}, output=tmp_path / "run", log_every=0) as profiler:
            train(profiler, 2)
        terminal.wait_for("The run has closed after step 2")


def test_ctrl_c_leaves_without_a_word(watch, tmp_path):
    with Terminal([*watch, tmp_path]) as terminal:
        terminal.wait_for("waiting")
        terminal.type("\x03")
        assert terminal.finish() == -signal.SIGINT
    assert terminal.text.rpartition("\033[J")[2] in ("", "^C")


def test_a_pipe_gets_each_step_once_and_follows_a_restart(watch, tmp_path):
    with subprocess.Popen([*watch, tmp_path], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert "waiting for the first step" in watcher.stdout.readline()
            with flopwatch.Profiler({}, output=tmp_path, log_every=0) as profiler:
                train(profiler, 70)
                first = [watcher.stdout.readline() for _ in range(2)]
                while not first[-1].startswith("step 70 "):
                    first.append(watcher.stdout.readline())
                    assert first[-1]
                watcher.send_signal(signal.SIGSTOP)  # So that it cannot end between the runs.
            with flopwatch.Profiler({}, output=tmp_path, log_every=0) as profiler:
                train(profiler, 3)
            watcher.send_signal(signal.SIGCONT)
            second = list(watcher.stdout)
            assert watcher.wait() == 0
        finally:
            watcher.kill()
    for lines, steps in ((first, 70), (second, 3)):
        numbers = [int(line.split()[1]) for line in lines if line.startswith("step ")]
        assert numbers == list(range(1, steps + 1))
    assert "restarted" in "".join(second)
    assert "\033" not in "".join(first + second)


def test_a_file_is_refused(watch):
    refused = subprocess.run([*watch, __file__], capture_output=True, text=True, check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "watch takes a run's folder" in refused.stderr
