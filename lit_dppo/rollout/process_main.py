"""The program that a worker process runs."""

import contextlib
import sys

from lit_dppo.envs import naming
from lit_dppo.rollout.channel import Channel
from lit_dppo.rollout.children import ignore_stop_signals
from lit_dppo.rollout.heap import map_large_blocks
from lit_dppo.rollout.pool import WorkerFault
from lit_dppo.rollout.worker import Worker
from lit_dppo.streams import surviving_closed_output


def serve(channel: Channel) -> None:
    """Answer requests until the trainer hangs up."""
    worker = None
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = channel.receive()
            answer = None
            try:
                if method == "start":
                    job, packed = arguments
                    naming.unpack(packed)
                    if job.architecture.observations.has_pictures:
                        map_large_blocks()
                    worker = Worker(job, channel.heartbeat)
                else:
                    answer = getattr(worker, method)(*arguments)
            except Exception as error:
                answer = WorkerFault.of(error)
            channel.send(answer)
            del answer  # the learner has its own copy
    if worker:
        with contextlib.suppress(Exception):  # a broken simulator may fail to close, too
            worker.close()


if __name__ == "__main__":
    ignore_stop_signals()
    with surviving_closed_output():
        serve(Channel(*map(int, sys.argv[1:])))
