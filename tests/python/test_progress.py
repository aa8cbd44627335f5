"""The progress bar of `compare`. tests/command.sh has those of `bench` and `doctor`."""

import sys

import flopwatch
from terminal import Terminal

# A step that is longer than the time between two drawings is always drawn.
SCRIPT = """
import time, flopwatch
variants = {"slow": lambda: time.sleep(0.11), "failing": lambda: 1 / 0}
flopwatch.compare(variants, steps=1, warmup_steps=1)
print("done")
"""


def test_a_terminal_sees_the_steps_of_all_variants_and_is_left_clean():
    with Terminal([sys.executable, "-c", SCRIPT]) as terminal:
        assert terminal.finish() == 0
    assert f"[{' ' * 40}] 0/4" in terminal.text
    assert f"[{'#' * 30}{' ' * 10}] 3/4" in terminal.text
    assert terminal.text.endswith("\r\033[Kdone\r\n")


def test_a_pipe_sees_nothing(capfd):
    flopwatch.compare({"only": lambda: 1.0}, steps=2)
    assert capfd.readouterr() == ("", "")
