"""Turns SIGINT and SIGTERM into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Aborted(BaseException):
    """A second Ctrl-C. Trainer would turn a KeyboardInterrupt into exit status 1."""


class StopSignals(RunCallback):
    """The handler only leaves a note, which all ranks read at the end of the iteration."""

    order = -1

    @contextlib.contextmanager
    def listening(self, run: Run) -> Iterator[None]:
        self._run = run
        previous = self._listen()
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._listen()  # again: Trainer has put in its own, which would exit 0 without saving

    def _listen(self) -> dict[signal.Signals, Any]:
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {number: signal.signal(number, self._hear) for number in _SIGNALS}

    def _hear(self, number: int, frame: Any) -> None:
        if self._run.heard_signal and number == signal.SIGINT:
            self._run.status = "interrupted"
            self._run.collector.patience = 0
            raise Aborted
        self._run.heard_signal = self._run.heard_signal or number
