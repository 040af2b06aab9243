"""The library inside a program that changes its floating-point state, or forks."""

import json
import subprocess

import pytest
from paths import EMULATOR, driver
from tiny import tiny_model

SAMPLING = {"seed": 1, "temperature": 0.7, "top_p": 0.9, "max_tokens": 20, "logprobs": 0}


def lines(mode, **options):
    command = [*EMULATOR, driver("host_state"), mode, tiny_model()]
    command += [json.dumps({"threads": 2, **options}), json.dumps(SAMPLING)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("options", [{}, {"quantization": "int8"}], ids=str)
@pytest.mark.parametrize("mode", ["upward", "traps", "flush"])
def test_the_floating_point_state_changes_no_bit_and_is_left_as_it_was(mode, options):
    rendered, outputs = lines(mode, **options)
    assert rendered == f"a {0.1} {1 / 3} {1e-310 * 2}"
    assert outputs and outputs == lines("default", **options)[1]


def test_a_child_is_refused_its_parents_model_and_opens_its_own():
    *child, parent = lines("fork")
    assert child == lines("default") and len(parent.split()) == SAMPLING["max_tokens"]
