"""The ranks' first contact, over TCP, before there is a process group."""

import contextlib
import datetime
import functools
import itertools
import json
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import torch.distributed as distributed

from lit_dppo.distributed.launch import Launch
from lit_dppo.errors import RunError, tell

_TIMEOUT = datetime.timedelta(minutes=30)
_QUIET_SECONDS = 30  # after which a waiting rank says so


class Rendezvous:
    """Lets ranks tell each other things before they know which devices DDP will use."""

    def __init__(self, launch: Launch, run_number: int) -> None:
        self._launch = launch
        self._rounds = itertools.count()
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # its store outlives the ranks
        with self._waiting():
            prefix = f"lit_dppo/{attempt}/{run_number}"
            self.store = distributed.PrefixStore(prefix, _store_of(launch))

    def gather(self, item: object) -> list[Any]:
        """Every rank's item, in rank order. Items travel as JSON, so tuples arrive as lists."""
        name = f"round_{next(self._rounds)}"
        with self._waiting():
            self.store.set(f"{name}/{self._launch.rank}", json.dumps(item))
            keys = [f"{name}/{rank}" for rank in range(self._launch.size)]
            return [json.loads(value) for value in self.store.multi_get(keys)]

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """The wait is in C++, where no handler of Python's would hear a signal."""
        rank, size, address, port, _ = self._launch
        place = f"the other ranks of {size} at {address}:{port}"
        notice = threading.Timer(_QUIET_SECONDS, tell, [f"Rank {rank} is waiting for {place}."])
        with contextlib.ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    previous = signal.signal(number, signal.SIG_DFL)
                    undo.callback(signal.signal, number, previous)
            notice.start()
            undo.callback(notice.cancel)
            try:
                yield
            except distributed.DistError as error:
                cause = str(error).splitlines()[0]
                raise RunError(f"rank {rank} cannot meet {place}: {cause}") from None


@functools.cache  # a second run could otherwise reach the first one's, just as that closes
def _store_of(launch: Launch) -> distributed.Store:
    host = f"[{launch.address}]" if ":" in launch.address else launch.address
    url = f"tcp://{host}:{launch.port}"
    store, _, _ = next(distributed.rendezvous(url, launch.rank, launch.size, timeout=_TIMEOUT))
    return store
