"""What the ranks of a DDP run tell each other, apart from gradients."""

import threading
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

T = TypeVar("T")


class Ranks:
    """Every rank must make the same calls in the same order. Alone, they cost nothing."""

    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        self.group, self.waits = None, 0
        if joined and distributed.get_backend() != "gloo":
            self.group = distributed.new_group(backend="gloo")  # these messages live on the CPU

    def gather(self, item: T) -> list[T]:
        if self.size == 1:
            return [item]
        self.wait()
        items: list[Any] = [None] * self.size
        distributed.all_gather_object(items, item, self.group)
        return items

    def first(self, item: T) -> T:
        """Rank 0's item, for decisions that all must take alike."""
        return self.gather(item)[0]

    def mean(self, value: torch.Tensor) -> float:
        total = value.detach().to("cpu", copy=True)
        if self.size > 1:
            distributed.all_reduce(total, group=self.group)
        return total.item() / self.size

    def wait(self) -> None:
        """A barrier. It waits in Python, so a second Ctrl-C is heard while a rank lags."""
        if self.size > 1:
            self.waits += 1
            work: Any = distributed.barrier(self.group, async_op=True)
            done = threading.Event()
            work.get_future().add_done_callback(lambda _: done.set())
            done.wait()
            work.wait()
