"""Turns SIGINT and SIGTERM into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from lit_dppo.runtime.engine import Engine

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Aborted(BaseException):
    """A second Ctrl-C. Trainer would turn a KeyboardInterrupt into exit status 1."""


@contextlib.contextmanager
def listening_for_signals(engine: Engine) -> Iterator[None]:
    """The handler only leaves a note, which all ranks read at the end of the iteration."""
    run = engine.run

    def hear(number: int, frame: object) -> None:
        if run.heard_signal and number == signal.SIGINT:
            run.status = "interrupted"
            if engine.rollouts.collector:
                engine.rollouts.collector.patience = 0
            raise Aborted
        run.heard_signal = run.heard_signal or number

    may_listen = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, hear) for number in _SIGNALS if may_listen}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
