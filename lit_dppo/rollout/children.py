"""Child processes that cannot outlive their parent, however it ends."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection


class Child:
    """Runs one of our modules in a process group of its own.

    A new interpreter never imports the user's script again, as `multiprocessing` would, so
    scripts need no main guard. The separate group keeps a terminal's Ctrl-C away from it.
    """

    def __init__(
        self,
        module: str,
        descriptors: Sequence[int] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """The child finds the numbers of `descriptors` in its arguments."""
        watched, self._lifeline = os.pipe()
        paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            pass_fds=(watched, *descriptors),
            env={**os.environ, "PYTHONPATH": paths, **(environment or {})},
            process_group=0,
        )
        if hasattr(fcntl, "F_SETSIG"):
            # When our end of the pipe closes, even by SIGKILL, Linux kills the child's whole
            # group. That covers a simulator stuck in C, and any processes it started.
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self.process.pid)
            fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
        os.close(watched)

    def end(self, patience: float = 0) -> int:
        """Wait a while for it to exit, kill what is left, and give its exit status."""
        if self._lifeline >= 0:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(patience)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                os.close(self._lifeline)
                self._lifeline = -1
        return self.process.wait()


class ConnectedChild(Child):
    """A child whose one argument is its end of `connection`."""

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        with theirs:
            super().__init__(module, [theirs.fileno()], environment)

    def end(self, patience: float = 0) -> int:
        """Hang up, and then end it as any child."""
        self.connection.close()
        return super().end(patience)


def describe_exit(status: int) -> str:
    """How a process ended, in words that follow its name."""
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def ignore_stop_signals() -> None:
    """Schedulers signal every process of a job, but only the trainer knows when to stop."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, not inherited by simulators
