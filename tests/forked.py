"""Commands in processes of their own that need not import torch and Lightning again.

A new interpreter spends seconds on those imports. These processes are forked from a server that
has made them once. They run no `atexit` function, so a test of the exit itself uses `Process`.
"""

import gc
import multiprocessing
import os
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

from helpers import Process
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from lit_dppo.cli.main import main

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    ["forked", "lit_dppo.cli.training", "lit_dppo.session", "torch.utils.tensorboard"]
)


class _Fork(_SERVER.Process):
    """It has the methods of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, setup, variables, log):
        super().__init__(daemon=True)
        self.arguments = arguments
        self.setup = setup
        self.variables = variables
        self.log = log

    def run(self):
        gc.freeze()  # or the first collection would copy all of the server's memory
        multiprocessing.set_start_method(None, force=True)  # as in a new interpreter
        with self.log.open("a") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.environ.clear()
        os.environ.update(self.variables)
        sys.argv = ["lit-dppo", *self.arguments]
        exec(self.setup, {"os": os, "sys": sys})
        sys.exit(main())

    def poll(self):
        return self.exitcode

    def wait(self, timeout):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.arguments, timeout)
        return self.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)


class Forked(Process):
    """`lit-dppo LINE` in the background. `setup` is Python that runs first, with `os` and `sys`."""

    def __init__(self, line="", setup="", **environment):
        self.mark = uuid.uuid4().hex
        self.log = Path(f"{self.mark}.log").absolute()
        self.log.touch()
        variables = os.environ | {"TEST_MARK": self.mark} | environment
        self.popen = _Fork(shlex.split(line), setup, variables, self.log)
        self.popen.start()

    def finish(self, status=0):
        try:
            return super().finish(status)
        finally:
            self.popen.kill()  # only what it starts carries the mark


def instead_run(script):
    """A `setup` that runs a Python file in place of the command."""
    return f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__'); sys.exit()"


def launch_two_ranks(line, setup="", **environment):
    """As a launcher would that sets no more variables than it must."""
    port = str(find_free_network_port())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"} | environment
    return [Forked(line, setup, RANK=rank, **shared) for rank in ("0", "1")]


def finish_all(processes, status=0):
    """Their outputs, joined. If one fails, the others are not left waiting for it."""
    try:
        return "".join(process.finish(status) for process in processes)
    finally:
        for process in processes:
            process.popen.kill()
