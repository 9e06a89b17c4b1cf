"""Two cores for one update: each takes half of the minibatch through all of it.

That suits AMD processors, where torch's products are slow and its threads mostly wait for each
other at these sizes. On Intel's, torch's own threads are the quicker.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from lit_dppo.shortcuts.amd_kernels import amd_family

T = TypeVar("T")

# Multiplications in one forward pass of a minibatch. Below the first, updates are mostly dispatch.
WORTH_THREADS = 3e7
_WORTH_MANY_THREADS = 1e8

_controller = functools.cache(ThreadpoolController)


@functools.cache
def _helper(_process: int) -> ThreadPoolExecutor:
    """One for each process, as a fork has none of its parent's threads."""
    return ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))


@contextlib.contextmanager
def planned(update_size: float) -> Iterator[bool]:
    """Whether to work in halves meanwhile. The libraries' own threads, which spin, rest then."""
    threads = torch.get_num_threads()
    is_large = threads > 2 and update_size >= _WORTH_MANY_THREADS
    if is_large or (threads > 1 and update_size >= WORTH_THREADS and not amd_family()):
        yield False
        return
    torch.set_num_threads(1)
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield threads > 1 and update_size >= WORTH_THREADS
    finally:
        torch.set_num_threads(threads)


def side_by_side(work: Callable[[Any], T], first: Any, second: Any) -> list[T]:
    theirs = _helper(os.getpid()).submit(work, second)
    return [work(first), theirs.result()]
