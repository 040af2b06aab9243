"""The emulator does what the GPU's instructions do, and catches what a GPU would punish."""

import signal
import subprocess

import numpy as np
import pytest
import torch
from cuda_tools import EMULATOR, needs_kernels

pytestmark = needs_kernels


def probe(steps, given=b"", settings=""):
    command = [EMULATOR / "cuda_probe", *steps.split()]
    return subprocess.run(
        command, input=given, capture_output=True, env={"DUNLIN_EMULATOR": settings}
    )


def run(kernel, words, settings=""):
    """Each of 64 threads has 16 words."""
    done = probe(f"input upload {kernel} download wait output", words.tobytes(), settings)
    assert done.returncode == 0, done.stderr
    return np.frombuffer(done.stdout, np.uint32).reshape(64, 16).copy()


def random_words(seed=0):
    return np.random.default_rng(seed).integers(0, 2**32, (64, 16), dtype=np.uint32)


def layout(shape, stride):
    """A CuTe layout, as the offset of each [lane][value]. Its first axes vary fastest."""
    coordinates = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
    return np.dot(stride, coordinates).reshape(-1, 32).T


# The emulator follows the PTX manual. These are the layouts of CUTLASS's mma_traits_sm80.hpp, into
# column-major A[m][k], B[n][k] and C[m][n].
SUMS = layout((4, 8, 2, 2), (32, 1, 16, 8))
HALVES = layout((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)), layout((4, 8, 2, 2), (16, 1, 8, 64))
BYTES = layout((4, 8, 4, 2, 2), (64, 1, 16, 8, 256)), layout((4, 8, 4, 2), (32, 1, 8, 128))


@pytest.mark.parametrize(
    "name, operand, total, layouts",
    [
        ("bf16", torch.bfloat16, torch.float32, HALVES),
        ("f16", torch.float16, torch.float32, HALVES),
        ("int8", torch.int8, torch.int32, BYTES),
    ],
)
def test_products_have_cutlass_fragments(name, operand, total, layouts):
    def fragments(matrix, where, kind):
        values = torch.from_numpy(matrix.ravel(order="F")[where].copy()).to(kind)
        return values.view(torch.int32).numpy().view(np.uint32)

    depth = 32 // operand.itemsize
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-128, 128, shape) for shape in [(16, depth), (8, depth), (16, 8)])
    words = random_words()
    words[32:, :4] = fragments(a, layouts[0], operand)
    words[32:, 4:6] = fragments(b, layouts[1], operand)
    words[32:, 6:10] = fragments(c, SUMS, total)
    assert (run(f"mma_{name}", words)[32:, 6:10] == fragments(a @ b.T + c, SUMS, total)).all()


def test_matrix_loads_have_cutlass_fragments():
    """copy_traits_sm75.hpp numbers the values that go in and those that come out."""
    words = random_words()
    values = np.empty(256, np.uint16)
    values[layout((32, 8), (8, 1))] = words[:32, :4].copy().view(np.uint16)
    out = run("matrices", words)[:32].view(np.uint16)
    transposed = values[layout((4, 8, 2, 4), (16, 1, 8, 64))]
    assert (out[:, :8] == values[layout((32, 2, 4), (2, 1, 64))]).all()
    assert (out[:, 8:16] == transposed).all()
    assert (out[:, 16:24] == transposed).all()
    assert (out[:, 24:28] == transposed[:, :4]).all()


@pytest.mark.parametrize("kind, column", [(torch.bfloat16, 3), (torch.float16, 4)])
def test_pairs_round_as_torch_does(kind, column):
    def halves(words):
        return torch.from_numpy(words.copy().view(np.int16)).view(kind)

    words = random_words()
    floats = (
        torch.randn(64, 2, generator=torch.manual_seed(0))
        * 2 ** torch.arange(-40, 24)[:, None].float()
    )
    floats[:3, 0] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-11, 65520])
    words[:, :2] = floats.numpy().view(np.uint32)
    assert torch.equal(halves(run("scalars", words)[:, column]), floats.to(kind).ravel())

    # Products of small whole numbers are exact in FP32, so the reference rounds only once.
    terms = torch.randint(-200, 200, (64, 6), generator=torch.manual_seed(1)).float()
    words[:, :3] = terms.to(kind).view(torch.int32).numpy().view(np.uint32)
    expected = (terms[:, :2] * terms[:, 2:4] + terms[:, 4:]).to(kind).ravel()
    assert torch.equal(halves(run("scalars", words)[:, column + 2]), expected)


def test_bits_and_lanes():
    words = random_words()
    x, y, z = words[:, :3].T
    out = run("scalars", words)
    nibbles = z[:, None] >> np.arange(0, 16, 4) & 15
    picked = np.take_along_axis(words[:, :2].copy().view(np.int8), nibbles & 7, 1)
    assert (out[:, 7:8].copy().view(np.int8) == np.where(nibbles & 8, picked >> 7, picked)).all()
    assert (out[:, 8] == x & y | z).all()
    assert (out[:, 9] == x[np.arange(64) // 32 * 32 + y % 32]).all()
    assert (out[32:, 10] == sum(int(word & 1) << lane for lane, word in enumerate(x[32:]))).all()
    assert (out[32:, 11] == x[32:].sum(dtype=np.uint32)).all()


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "steps, complaint",
    [
        ("past_the_end", "reads 4 bytes at byte 4096 of an allocation of 4096"),
        ("before_the_start", "writes 4 bytes at byte -4 of an allocation"),
        ("host_pointer", "near no allocation"),
        ("misaligned", "16 bytes is misaligned by 8"),
        ("past_shared", "at byte 1024 of 1024 shared ones"),
        ("past_local", "an index is outside its array at tests/cuda/probes.cu"),
        ("racing_lanes", "with no barrier between"),
        ("racing_warps", "with no barrier between"),
        ("early_overwrite", "with no barrier between"),
        ("short_wait", "a copy has not been waited for"),
        ("split_warp", "a warp diverges"),
        ("split_block", "a block diverges"),
        ("writes +reads_early", "before it waits for earlier kernels"),
        ("writes +lets_start_first +reads_early", "before it waits for earlier kernels"),
        ("writes +order", "before it waits for earlier kernels"),
        ("writes +reads_as_weights", "which a running kernel wrote"),
        ("writes,65536", "its grid is empty or too large"),
        ("writes,1,96", "too many threads"),
        ("writes,1,48", "whole warps"),
        ("writes,1,64,49153", "too much shared memory"),
        ("long_fill", "4097 bytes of the device"),
        ("capture", "during a capture"),
        ("capture allocate", "cuMemAlloc during a capture"),
        ("leave_context", "no current context"),
    ],
)
def test_a_mistake_is_caught(steps, complaint, seed):
    done = probe(f"{steps} wait", settings=f"seed={seed}")
    assert done.returncode == 1 and complaint in done.stderr.decode()


@pytest.mark.parametrize(
    "steps", ["ordered_lanes", "writes reads_early", "writes +waits_first +reads_early"]
)
def test_its_mended_form_passes(steps):
    done = probe(f"{steps} wait")
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("steps", ["peek", "writes wait peek"])
def test_the_host_cannot_touch_device_memory(steps):
    assert probe(steps).returncode == -signal.SIGSEGV


def test_fresh_memory_is_nan():
    zeros = bytes(4096)
    assert probe("input download wait output", zeros).stdout == b"\xff" * 4096
    assert (run("fresh_shared", np.zeros(1024, np.uint32))[:4] == 2**32 - 1).all()


def test_work_runs_late_or_early_by_the_seed():
    first, second = b"1" * 4096, b"2" * 4096
    steps = "input upload input download wait output"
    assert probe(steps, first + second, "seed=0").stdout == second
    assert probe(steps, first + second, "seed=1").stdout == first


def test_the_seed_shuffles_warps_and_lanes():
    zeros = np.zeros(1024, np.uint32)
    orders = [run("order", zeros, f"seed={seed}").ravel()[1:65] for seed in range(8)]
    assert all(sorted(order) == list(range(64)) for order in orders)
    assert {order[0] < order[32] for order in orders} == {False, True}
    assert {order[0] < order[1] for order in orders} == {False, True}
