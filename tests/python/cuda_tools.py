"""What the tests of the CUDA executor's parts share."""

import os

import pytest
from paths import BUILD

EMULATOR = BUILD / "cuda-emulator"
needs_kernels = pytest.mark.skipif(
    not (EMULATOR / "libcuda.so.1").exists(), reason="this build had no nvcc"
)


def emulated(*settings, folder=EMULATOR):
    """The environment of a program that runs on the emulator, with these of its settings."""
    return os.environ | {"LD_LIBRARY_PATH": str(folder), "DUNLIN_EMULATOR": ",".join(settings)}
