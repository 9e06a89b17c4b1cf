"""Joins a Ray cluster, or starts a private one that never leaves this machine."""

import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

from lit_dppo.errors import RunError, SettingError, import_extra
from lit_dppo.rollout.children import ConnectedChild, ignore_stop_signals

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
# Despite its name, this keeps Ray on loopback on every system. It is read when Ray is imported.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def import_ray(address: str) -> ModuleType:
    """Import Ray with usage statistics off, and for `local` on loopback alone."""
    os.environ.update(_QUIET | (_LOOPBACK if address == "local" else {}))
    return import_extra("ray", "ray")


def _token() -> str:
    """Ray reads its token once per process, so a user's own is kept for their other clusters."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", "~/.ray/auth_token")).expanduser()
    own = file.read_text().strip() if file.is_file() else ""
    return os.environ.get("RAY_AUTH_TOKEN") or own or secrets.token_hex(32)


class PrivateCluster:
    """A one-node Ray in a child process, so that it cannot outlive the run."""

    def __init__(self, cpus: int) -> None:
        # Ray's sockets go in here, and the length of their paths is limited.
        self.home = tempfile.mkdtemp(prefix="ray", dir="/tmp")
        # Without this file in HOME, a Ray head asks cloud metadata addresses where it runs.
        Path(self.home, "ray_bootstrap_config.yaml").write_text("{}\n")
        self.token = _token()
        environment = _QUIET | _LOOPBACK | {"HOME": self.home, "RAY_AUTH_TOKEN": self.token}
        self.child = ConnectedChild(__name__, environment)
        try:
            self.child.connection.send(cpus)
            self.address: str = self.child.connection.recv()
        except (EOFError, OSError):
            self.close()
            raise RunError("the private Ray cluster failed to start") from None

    def close(self) -> None:
        """Shut Ray down and delete its files."""
        self.child.end(patience=10)
        shutil.rmtree(self.home, ignore_errors=True)


def join(ray: ModuleType, address: str, token: str | None = None) -> None:
    """Connect this process to a cluster. Without a token, Ray finds the user's own."""
    if token:
        os.environ["RAY_AUTH_TOKEN"] = token
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, namespace="lit_dppo")
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise SettingError("data.ray", f"is {address}, which cannot be joined: {error}") from None


def _require_listener(address: str) -> None:
    """Ray itself would retry for many minutes."""
    try:
        target = urlsplit(address if "://" in address else f"//{address}")
        if not target.hostname or not target.port:
            raise ValueError("it is not HOST:PORT, auto or local")
        socket.create_connection((target.hostname, target.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise SettingError("data.ray", f"is {address}, where no Ray answers: {error}") from None


def _host_private_cluster(trainer: Connection) -> None:
    ray = import_ray("local")
    context = ray.init(
        "local",
        num_cpus=trainer.recv(),
        num_gpus=0,
        resources={"TPU": 0},  # looking for TPUs would ask Google's metadata server
        include_dashboard=False,
        object_store_memory=2**29,
        logging_level=logging.ERROR,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=os.environ["HOME"],
    )
    ignore_stop_signals()
    trainer.send(context.address_info["gcs_address"])
    trainer.poll(None)  # until the trainer hangs up
    ray.shutdown()


if __name__ == "__main__":
    _host_private_cluster(Connection(int(sys.argv[1])))
