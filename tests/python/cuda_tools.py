"""What the tests of the CUDA executor's parts share."""

import pytest
from paths import BUILD

EMULATOR = BUILD / "cuda-emulator"
needs_kernels = pytest.mark.skipif(
    not (EMULATOR / "libcuda.so.1").exists(), reason="this build had no nvcc"
)
