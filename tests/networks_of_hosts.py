"""Hosts as network namespaces with no way out. Ray is only ever started inside one."""

import contextlib
import subprocess
from pathlib import Path

import pytest
from helpers import wait_until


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
        variables = [f"HOME={home}", "RAY_USAGE_STATS_ENABLED=0"]
        self.enter = ["nsenter", f"--net={self.namespace}", "env", *variables]
        self.run("ip link set lo up")

    def run(self, line):
        return subprocess.run(
            [*self.enter, *line.split()], check=True, capture_output=True, text=True
        ).stdout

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
