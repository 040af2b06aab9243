"""The executors that tests can reach without an accelerator, and the layouts of several devices."""

import math
import os
import subprocess
from functools import cache

import pytest
from paths import BUILD, ROOT

DEVICES = ["cpu", "pjrt", "cuda"]
SIZES = {"t": "tensor_parallel_size", "p": "pipeline_parallel_size", "d": "data_parallel_size"}
SWITCHES = {"e": "enable_expert_parallel", "s": "enable_sequence_parallel"}
# What a process that is started with an empty environment needs to find the tests' device.
VARIABLE_NAMES = [
    *["DUNLIN_DEVICE", "DUNLIN_PJRT_PLUGIN", "DUNLIN_CACHE"],
    *["LD_LIBRARY_PATH", "XLA_FLAGS"],
]
# Compiling is nearly all of a tiny model's time, and these cut it to a quarter. An XLA_FLAGS in the
# environment, also an empty one, wins.
QUICK_COMPILING = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"


def current():
    """What `--device` named, and else the CPU."""
    return os.environ.get("DUNLIN_DEVICE", "cpu")


@cache
def pjrt_plugin():
    """OpenXLA's plug-in for the CPU, unless the environment names another."""
    named = os.environ.get("DUNLIN_PJRT_PLUGIN")
    return named or subprocess.check_output([ROOT / "scripts/pjrt-plugin"], text=True).strip()


def variables(device):
    """Makes `device` the default of whatever is started with them."""
    if device == "pjrt":
        flags = os.environ.get("XLA_FLAGS", QUICK_COMPILING)
        return {"DUNLIN_DEVICE": device, "DUNLIN_PJRT_PLUGIN": pjrt_plugin(), "XLA_FLAGS": flags}
    if device == "cuda" and not os.environ.get("DUNLIN_TEST_REAL_GPU"):
        emulator = BUILD / "cuda-emulator"
        assert (emulator / "libcuda.so.1").exists(), "`make cuda-emulator` builds the test driver"
        return {"DUNLIN_DEVICE": device, "LD_LIBRARY_PATH": str(emulator)}
    return {"DUNLIN_DEVICE": device}


def cases(names, quick):
    """Each name on each device. Those that `quick` does not list for a device are for sweeps."""
    return [
        pytest.param(
            name,
            device,
            marks=[pytest.mark.device(device)]
            + [pytest.mark.heavy] * (device != "cpu")
            + [pytest.mark.full] * (name not in quick[device]),
            id=f"{device} {name}",
        )
        for device in DEVICES
        for name in names
    ]


def inherited():
    return {name: os.environ[name] for name in VARIABLE_NAMES if name in os.environ}


def layout(name):
    """ "t2+s" is two slices with sequence parallelism."""
    return {
        (SIZES | SWITCHES)[part[0]]: int(part[1:]) if part[1:] else True for part in name.split("+")
    }


def processes(device, options):
    """Under PJRT, one process drives all devices of a pipeline stage."""
    keys = [SIZES["p"]] if device == "pjrt" else SIZES.values()
    return math.prod(options.get(key, 1) for key in keys)
