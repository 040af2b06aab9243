"""The sampling programs against the CPU's sampler, on random logits, edits, masks and filters."""

import subprocess

import devices
import pytest
from paths import driver

pytestmark = pytest.mark.device("pjrt")


@pytest.mark.parametrize(
    "vocabulary, rounds",
    [
        (33, 400),
        (1000, 400),
        pytest.param(1, 20, marks=pytest.mark.full),
        pytest.param(151_936, 60, marks=pytest.mark.full),
    ],
)
def test_draws_are_the_cpus(vocabulary, rounds):
    command = [driver("pjrt_draws"), devices.pjrt_plugin(), str(vocabulary), str(rounds)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
