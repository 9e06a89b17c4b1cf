"""The program of each further DDP rank that the first one starts on its host."""

import pickle
import sys
from multiprocessing.connection import Connection

from lit_dppo.cli.imports import garbage_collection_paused
from lit_dppo.cli.main import exit_status
from lit_dppo.envs import naming
from lit_dppo.rollout.children import ignore_stop_signals


def _train(first_rank: Connection) -> int:
    with garbage_collection_paused():
        from lit_dppo.session import execute

    (request, packed, instances), hardware = first_rank.recv()
    naming.unpack(packed)
    request.instances = pickle.loads(instances)
    run = execute(request, hardware, on_ready=lambda: first_rank.send("ready"))
    return 128 + run.signal if run.signal else 0


if __name__ == "__main__":
    ignore_stop_signals()  # until the session listens
    sys.exit(exit_status(lambda: _train(Connection(int(sys.argv[1])))))
