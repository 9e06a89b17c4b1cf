import gc
import json
import os
import shlex
from pathlib import Path

import pytest

# For the environments, in other processes.
_paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

pytest.register_assert_rewrite("helpers", "networks_of_hosts", "precision_checks")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would scan all that torch and Lightning have imported


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}-state")  # for envs/trust.py


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and gives what it printed."""
    from lit_dppo.cli.main import main

    def run(line, status=0):
        capsys.readouterr()
        actual = main(shlex.split(line))
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run


@pytest.fixture
def evaluate(cli):
    return lambda run, flags="": json.loads(cli(f"evaluate {run} --json {flags}").out)
