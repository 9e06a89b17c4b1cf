"""Hosts as network namespaces with no way out. Ray is only ever started inside one."""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

import pytest
from forked import Forked
from helpers import wait_until

_CLONE_NEWNET = 0x40000000


def enter(namespace):
    """Move this process, which must have no other thread, into a network namespace."""
    with open(namespace) as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
    for thread in Path("/proc/self/task").iterdir():
        assert os.readlink(thread / "ns" / "net") == os.readlink(namespace)


class Host:
    """`enter` is the prefix that runs a command on it."""

    def __init__(self, name):
        # Without this file in HOME, a Ray head asks cloud metadata addresses where it runs.
        home = Path(f"home_{name}").absolute()
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.holder = subprocess.Popen(["unshare", "--net", "sleep", "900"])
        own = Path("/proc/self/ns/net").readlink()
        self.namespace = Path(f"/proc/{self.holder.pid}/ns/net")
        wait_until(lambda: self.namespace.readlink() != own)
        self.variables = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        self.enter = ["nsenter", f"--net={self.namespace}", "env", *variables]
        self.run("ip link set lo up")

    def run(self, line):
        return subprocess.run(
            [*self.enter, *line.split()], check=True, capture_output=True, text=True
        ).stdout

    def fork(self, line="", setup="", **environment):
        """A `Forked` command on this host."""
        entry = f"import networks_of_hosts; networks_of_hosts.enter('{self.namespace}')"
        return Forked(line, f"{entry}\n{setup}", **self.variables, **environment)

    def attempts_to_leave(self):
        """Every packet or connection that found no route."""
        names, values = (line.split() for line in self.run("cat /proc/net/snmp").splitlines()[:2])
        return int(values[names.index("OutNoRoutes")])

    def close(self):
        self.holder.kill()
        self.holder.wait()


@contextlib.contextmanager
def hosts(count):
    """One host with loopback alone, or two that are joined only to each other."""
    try:
        trial = ["unshare", "--net", "ip", "link", "add", "link0", "type", "veth"]
        subprocess.run(trial, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("network namespaces cannot be made here: they need Linux, root and iproute2")
    with contextlib.ExitStack() as stack:
        made = [stack.enter_context(contextlib.closing(Host(index))) for index in range(count)]
        if count == 2:
            made[0].run(f"ip link add link0 type veth peer name link0 netns {made[1].holder.pid}")
            for index, host in enumerate(made):
                host.address = f"10.77.0.{index + 1}"
                host.run(f"ip address add {host.address}/24 dev link0")
                host.run("ip link set link0 up")
        yield made
