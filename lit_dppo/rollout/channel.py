"""Messages between two processes through shared memory."""

import contextlib
import itertools
import mmap
import os
import pickle
import socket
import tempfile
from multiprocessing.connection import Connection
from typing import Any

_HEADER = 8  # the worker's heartbeat
_KEPT_BYTES = 2**21  # the rest is given back after each message, or pictures would be held twice


class Channel:
    """One end of a conversation in which the two sides take turns.

    Arrays go into memory that both have mapped, and only their sizes go through the socket.
    The memory has no name, so it vanishes with its last process and never fills /dev/shm.
    """

    def __init__(self, socket_descriptor: int, memory_descriptor: int) -> None:
        self.connection = Connection(socket_descriptor)
        self.descriptor = memory_descriptor
        self.memory = mmap.mmap(memory_descriptor, 0)
        self.heartbeats = memoryview(mmap.mmap(memory_descriptor, _HEADER)).cast("Q")

    @classmethod
    def open(cls) -> tuple["Channel", int]:
        """This end, and the socket for the other end."""
        if hasattr(os, "memfd_create"):
            memory = os.memfd_create("lit_dppo")
        else:
            with tempfile.TemporaryFile() as file:
                memory = os.dup(file.fileno())
        os.ftruncate(memory, mmap.PAGESIZE)
        ours, theirs = socket.socketpair()
        return cls(ours.detach(), memory), theirs.detach()

    def send(self, message: object) -> None:
        """Overwrites the previous message, which the other side must have received."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(outline), *(buffer.raw() for buffer in buffers)]
        sizes = [part.nbytes for part in parts]
        self._seek_start(sum(sizes))
        for part in parts:
            self.memory.write(part)
        self.connection.send(sizes)

    def receive(self) -> Any:
        """Raises EOFError once the other side has hung up."""
        sizes = self.connection.recv()
        self._seek_start(sum(sizes))
        edges = list(itertools.accumulate(sizes, initial=_HEADER))
        with memoryview(self.memory) as view:
            parts = [bytearray(view[start:end]) for start, end in itertools.pairwise(edges)]
        if edges[-1] > _KEPT_BYTES and hasattr(mmap, "MADV_REMOVE"):
            with contextlib.suppress(OSError):  # not every sandbox has it
                self.memory.madvise(mmap.MADV_REMOVE, _KEPT_BYTES)
        return pickle.loads(parts[0], buffers=parts[1:])

    def heartbeat(self) -> None:
        """Show the other side that this one has not hung."""
        self.heartbeats[0] += 1

    def _seek_start(self, size: int) -> None:
        if _HEADER + size > len(self.memory):
            if _HEADER + size > os.fstat(self.descriptor).st_size:
                os.ftruncate(self.descriptor, _HEADER + size * 3 // 2)
            self.memory = mmap.mmap(self.descriptor, 0)
        self.memory.seek(_HEADER)

    def close(self) -> None:
        """Hang up and free the memory. It may be called twice."""
        if not self.connection.closed:
            self.connection.close()
            self.memory.close()
            self.heartbeats.release()
            os.close(self.descriptor)
