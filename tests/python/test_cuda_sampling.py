"""The sampling kernels against the CPU's sampler, on random logits, edits, masks and filters."""

import subprocess

import pytest
from cuda_tools import emulated, needs_kernels
from paths import BUILD

pytestmark = needs_kernels


def draws(vocabulary, rounds, *settings):
    command = [BUILD / "tests/cuda_draws", str(vocabulary), str(rounds)]
    return subprocess.run(command, env=emulated(*settings), capture_output=True, text=True)


def digest(*arguments):
    done = draws(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "vocabulary, rounds",
    [
        (1, 10),
        (33, 100),
        (1000, 100),
        (4096, 10),
        (4097, 10),
        (151_936, 2),
        pytest.param(151_936, 100, marks=pytest.mark.full),
    ],
)
def test_draws_are_the_cpus(vocabulary, rounds):
    digest(vocabulary, rounds)


def test_no_order_of_threads_changes_a_bit():
    settings = ["seed=0", "seed=1", "seed=2,architecture=80"]
    assert len({digest(13_000, 5, setting) for setting in settings}) == 1


def test_each_failing_call_of_the_driver_is_reported():
    for call in range(1, 200):
        done = draws(33, 1, f"fail_call={call}")
        if done.returncode == 0:
            break
        assert done.returncode == 1 and done.stderr.startswith("CUDA error 999"), done.stderr
    assert 30 < call < 199
