"""What the ranks of a DDP run tell each other, apart from gradients."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import torch
import torch.distributed as distributed

T = TypeVar("T")
_UNUSED_TAG = 2**30  # no rank ever sends a message with it


class LostContact(RuntimeError):
    """An exchange with the other ranks failed. gloo itself raises only plain RuntimeErrors."""


class Ranks:
    """Every rank must make the same calls in the same order. Alone, they cost nothing."""

    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        self.group = None
        if joined and distributed.get_backend() != "gloo":
            self.group = distributed.new_group(backend="gloo")  # these messages live on the CPU

    def gather(self, item: T) -> list[T]:
        """Every rank's item, in rank order."""
        items = [item] * self.size
        if self.size > 1:
            self.wait()
            with _exchanging():
                distributed.all_gather_object(items, item, self.group)
        return items

    def first(self, item: T) -> T:
        """Rank 0's item, for decisions that all must take alike."""
        return self.gather(item)[0]

    def concatenate(self, tensors: Sequence[torch.Tensor], dim: int) -> list[torch.Tensor]:
        """Each joined with the other ranks', on its device. All are equally long in `dim`."""
        if self.size == 1:
            return list(tensors)
        lengths = self.gather(tensors[0].shape[dim])
        joined = []
        for tensor in tensors:
            rows = tensor.movedim(dim, 0)
            padded = rows.new_empty(max(lengths), *rows.shape[1:])
            padded[: len(rows)] = rows
            parts = [torch.empty_like(padded) for _ in lengths]
            with _exchanging():  # as bytes, which every back end takes
                distributed.all_gather([*map(_bytes, parts)], _bytes(padded), self._group_for(rows))
            kept = [part[:length] for part, length in zip(parts, lengths, strict=True)]
            joined.append(torch.cat(kept).movedim(0, dim))
        return joined

    def copy_first(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite each tensor with rank 0's, on its device."""
        self.wait()
        for tensor in tensors if self.size > 1 else ():
            shared = tensor.contiguous()
            with _exchanging():
                distributed.broadcast(_bytes(shared), 0, self._group_for(tensor))
            tensor.copy_(shared)

    def _group_for(self, tensor: torch.Tensor) -> distributed.ProcessGroup | None:
        return self.group if tensor.is_cpu else None

    def mean(self, value: torch.Tensor) -> float:
        """The mean of a scalar over the ranks."""
        total = value.detach().to("cpu", copy=True)
        if self.size > 1:
            with _exchanging():
                distributed.all_reduce(total, group=self.group)
        return total.item() / self.size

    def wait(self) -> None:
        """A barrier. It waits in Python, so a second Ctrl-C is heard while a rank lags."""
        if self.size == 1:
            return
        done = threading.Event()
        with _exchanging():
            work = distributed.barrier(self.group, async_op=True)
            assert work is not None
            work.get_future().add_done_callback(lambda _: done.set())
            done.wait()
            work.wait()


def has_closed_connection() -> bool:
    """Whether DDP uses gloo, and some other rank has hung up. It does not wait."""
    if not distributed.is_initialized() or distributed.get_backend() != "gloo":
        return False
    others = set(range(distributed.get_world_size())) - {distributed.get_rank()}
    try:
        for rank in others:
            distributed.irecv(torch.empty(1), rank, tag=_UNUSED_TAG)  # raises at once if closed
    except RuntimeError:
        return True
    return False


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1).view(torch.uint8)


@contextlib.contextmanager
def _exchanging() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if type(error) is not RuntimeError:
            raise
        raise LostContact(str(error)) from error
