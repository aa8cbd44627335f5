"""Runs a command on a terminal of its own."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios


def _as_in_the_foreground():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.


class Terminal:
    def __init__(self, command, rows=24, columns=80):
        self._ours, theirs = pty.openpty()
        self.resize(rows, columns)
        self.text = ""
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm", "NO_COLOR": "1"},
            start_new_session=True,
            preexec_fn=_as_in_the_foreground,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def resize(self, rows, columns):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def _read(self):
        assert select.select([self._ours], [], [], 120)[0], self.text
        try:
            more = os.read(self._ours, 1 << 16)
        except OSError:  # The command has ended.
            return False
        self.text += more.decode(errors="replace")
        return True

    def screen(self):
        """The lines of the last whole picture that was drawn from the top left corner."""
        picture = self.text.rpartition("\033[J")[0].rpartition("\033[H")[2]
        return picture.replace("\033[K", "").splitlines()

    def wait_until(self, is_shown):
        while not is_shown(self.screen()):
            assert self._read(), self.text

    def wait_for(self, text):
        self.wait_until(lambda lines: text in "\n".join(lines))

    def finish(self):
        while self._read():
            pass
        return self.process.wait()
