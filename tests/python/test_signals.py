"""What a signal's handler raises reaches the script, whatever flopwatch was doing."""

import signal
import threading
import time
from unittest import mock

import flopwatch
import pytest
import torch
from support import leaf
from torch import nn


class Preempted(Exception):
    pass


@pytest.fixture(params=[KeyboardInterrupt, SystemExit, Preempted])
def raised(request):
    def handler(number, frame):
        del number, frame
        raise request.param

    before = signal.signal(signal.SIGUSR1, handler)
    yield request.param
    signal.signal(signal.SIGUSR1, before)


def send(*_):
    signal.raise_signal(signal.SIGUSR1)
    return 1


def expect_interruption(raised, profiler, work):
    def script():
        with profiler.step():
            work()
        for _ in range(1000):  # Python looks for pending errors between bytecodes.
            pass

    with pytest.raises(raised), profiler:
        script()
    codes = {warning["code"] for warning in profiler.report().to_dict()["warnings"]}
    assert not codes & {"callback_failed", "rule_failed", "internal_error"}


def test_in_a_callback(raised):
    profiler = flopwatch.Profiler({})
    profiler.on_step(send)
    expect_interruption(raised, profiler, lambda: None)


def test_as_a_step_begins(raised):
    with flopwatch.Profiler({}) as profiler:
        session = profiler._session
        profiler._session = mock.Mock(
            wraps=session, begin_step=lambda _: send(session.begin_step())
        )
        with pytest.raises(raised), profiler.step():
            pass
        profiler._session = session
        with profiler.step() as step:
            assert not hasattr(step, "__del__")  # Python would drop what a handler raises there.
    assert profiler.last_step()["status"] != "failed"


def test_in_a_module_rule(raised):
    class Ruled(nn.Identity):
        pass

    flopwatch.register_module_rule(Ruled, send)
    model = Ruled()
    expect_interruption(raised, flopwatch.Profiler(model), lambda: model(leaf(2)))


def test_in_an_op_rule(raised, define_op):
    op = define_op("twice(Tensor x) -> Tensor", lambda x: 2 * x)
    flopwatch.register_rule(op.default.name(), send)
    expect_interruption(raised, flopwatch.Profiler({}), lambda: op(torch.ones(2)))


def test_in_a_replay(raised):
    has_run = []

    @torch.compiler.allow_in_graph
    def signals_if_replayed(x):
        if has_run:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.2)
        return x + 1

    compiled = torch.compile(lambda x: signals_if_replayed(x @ x), backend="eager")
    expect_interruption(
        raised, flopwatch.Profiler({}), lambda: has_run.append(compiled(torch.ones(2, 2)))
    )
