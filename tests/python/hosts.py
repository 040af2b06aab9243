"""Two network namespaces joined by a virtual cable, which stand in for hosts."""

import os
import subprocess
from contextlib import contextmanager

import pytest
from library import MPIRUN

SUBNET = "10.213.0"
# mpirun calls this in place of ssh. Each host has its own name and folder for sockets.
AGENT = """#!/bin/sh
host=$1
shift
mkdir -p {folder}/$host
export TMPDIR={folder}/$host
exec ip netns exec {prefix}-$host unshare --uts sh -c "hostname $host; $*"
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], capture_output=True, text=True)


class Hosts:
    def __init__(self, prefix, agent):
        self.prefix, self.agent = prefix, agent

    def on_first(self, *command):
        return ["ip", "netns", "exec", f"{self.prefix}-first", *command]

    def mpirun(self, ranks):
        """Half of the ranks on each host. They can only reach each other over TCP."""
        settings = {
            "plm_rsh_agent": self.agent,
            "pml": "ob1",
            "btl": "self,tcp",
            "btl_tcp_if_include": f"{SUBNET}.0/24",
            "oob_tcp_if_include": f"{SUBNET}.0/24",
        }
        words = [word for key, value in settings.items() for word in ("--mca", key, str(value))]
        slots = f"localhost:{ranks // 2},second:{ranks - ranks // 2}"
        return self.on_first(*MPIRUN, *words, "--host", slots, "-n", str(ranks))

    def bytes_received_by_second(self):
        path = "/sys/class/net/cable/statistics/rx_bytes"
        return int(ip(f"netns exec {self.prefix}-second cat {path}").stdout)


@contextmanager
def two_hosts(folder):
    prefix = f"dunlin{os.getpid()}"
    first, second = f"{prefix}-first", f"{prefix}-second"
    steps = [f"netns add {first}", f"netns add {second}"]
    steps.append(f"-n {first} link add cable type veth peer name cable netns {second}")
    for number, name in enumerate((first, second), 1):
        steps.append(f"-n {name} address add {SUBNET}.{number}/24 dev cable")
        steps += [f"-n {name} link set {device} up" for device in ("lo", "cable")]
    steps.append(f"netns exec {second} unshare --uts true")
    agent = folder / "agent"
    agent.write_text(AGENT.format(folder=folder, prefix=prefix))
    agent.chmod(0o755)
    try:
        for step in steps:
            if (done := ip(step)).returncode:
                pytest.skip(f"network namespaces are not available: {done.stderr}")
        yield Hosts(prefix, agent)
    finally:
        ip(f"netns delete {first}")
        ip(f"netns delete {second}")
