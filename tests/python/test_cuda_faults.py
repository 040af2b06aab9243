"""A machine that cannot run the kernels, and kernels with mistakes planted in them."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from cli_helpers import dunlin, refusal
from cuda_tools import EMULATOR, emulated, needs_kernels
from paths import BINDING_VARIABLES, ROOT
from tiny import tiny_model

pytestmark = needs_kernels
CHECK = ["check", "--device", "cuda", "--only", "attention, MLP and experts"]


def test_no_driver():
    if "libcuda.so.1" in subprocess.getoutput("/sbin/ldconfig -p"):
        pytest.skip("this machine has a driver")
    message = refusal(*CHECK, status=1, LD_LIBRARY_PATH="")
    assert "NVIDIA's driver was not found" in message and "install it" in message


@pytest.mark.parametrize(
    "source, cause, remedy",
    [
        ("int cuDriverGetVersion(int *v) { return 34; }", "is a stub", "LD_LIBRARY_PATH"),
        ("int cuDriverGetVersion(int *v) { *v = 11040; return 0; }", "CUDA 11.4", "update"),
        ("int cuDriverGetVersion(int *v) { *v = 99000; return 0; }", "lacks cuInit", "install"),
    ],
)
def test_a_library_that_lacks_most_calls(tmp_path, source, cause, remedy):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    message = refusal(*CHECK, status=1, LD_LIBRARY_PATH=str(tmp_path))
    assert cause in message and remedy in message


@pytest.mark.parametrize(
    "settings, cause, remedy",
    [
        ("driver=12020", "too old: it supports CUDA 12.2", "update the driver"),
        ("architecture=75", "is sm_75, and the kernels need sm_80", "--device cpu"),
        ("devices=0", "no CUDA-capable device", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_an_unfit_machine(settings, cause, remedy):
    message = refusal(*CHECK, status=1, LD_LIBRARY_PATH=str(EMULATOR), DUNLIN_EMULATOR=settings)
    assert cause in message and remedy in message


AFTER_A_FORK = """
import ctypes, os, sys
from dunlin import LLM
ctypes.CDLL("libcuda.so.1").cuInit(0)
os.wait() if os.fork() else LLM(sys.argv[1], device="cuda")
"""


@pytest.mark.heavy
def test_the_child_of_a_fork_is_told_why_it_has_no_gpu():
    command = [sys.executable, "-c", AFTER_A_FORK, tiny_model()]
    done = subprocess.run(command, env=emulated() | BINDING_VARIABLES, capture_output=True)
    assert b"does not survive a fork" in done.stderr and b"spawn" in done.stderr


def mutated_emulator(folder, unit, file, old, new):
    """Compiles the .cu file `unit` again, with one change to `file`."""
    kernels = shutil.copytree(ROOT / "src/executor/cuda", folder / "executor/cuda")
    source = (kernels / file).read_text()
    assert source.count(old) == 1, f"{file} has changed, so this test must too"
    (kernels / file).write_text(source.replace(old, new))
    command = (EMULATOR / "compile-command").read_text().split(";")
    command.insert(command.index("-Isrc"), f"-I{folder}")
    subprocess.run([*command, kernels / unit, "-o", folder / "unit.o"], cwd=ROOT, check=True)
    objects = set((EMULATOR / "objects").read_text().split(";"))
    objects.remove(f"{EMULATOR}/src/executor/cuda/{unit}.o")
    link = ["cc", "-shared", folder / "unit.o", *objects, "-lm", "-o", folder / "libcuda.so.1"]
    subprocess.run(link, check=True)


PRODUCTS = "products/kernels/floats.cu", "products/kernels/tensor.cuh"
ATTENTION = "attention/attend.cu", "attention/attend.cuh"
PAGES = "attention/attend.cu", "attention/tile.cuh"
SELECTION = "sampling/select.cu", "sampling/select.cu"
RACE, WRONG = "a race: it ", "FAILED"
MISTAKES = {
    "barrier in attention": (
        *ATTENTION,
        "__syncthreads();\n            if constexpr (F::stages > 1)",
        "if constexpr (F::stages > 1)",
        RACE,
    ),
    "fragment in attention": (*ATTENTION, "near, key[0], key[1]", "near, key[1], key[0]", WRONG),
    "read past a page": (*PAGES, "page + from", "page + from + 16", WRONG),
    "barrier in products": (
        *PRODUCTS,
        "__syncthreads();\n        tile.restore",
        "tile.restore",
        RACE,
    ),
    "fragment in products": (*PRODUCTS, "+ i / 2 * 8] = c[i]", "+ i / 2 * 8] = c[i ^ 1]", WRONG),
    "wait for copies": (*PRODUCTS, "dn_wait_for_copies<most>();", "", RACE),
    "wait for kernels": (
        *ATTENTION,
        "dn_wait_for_earlier_kernels();",
        "",
        "before it waits for earlier kernels",
    ),
    "barrier in sampling": (
        *SELECTION,
        "__syncthreads();\n        for_each_logit",
        "for_each_logit",
        RACE,
    ),
}
QUICK = {"barrier in attention", "fragment in products", "read past a page"}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "mistake",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.full) for name in MISTAKES],
)
def test_a_planted_mistake_fails_the_check(tmp_path, mistake):
    *change, complaint = MISTAKES[mistake]
    mutated_emulator(tmp_path, *change)
    result = dunlin(*CHECK, status=1, LD_LIBRARY_PATH=str(tmp_path))
    assert complaint in result.stdout + result.stderr


def bench(settings, *flags, status):
    words = ["bench", tiny_model(), "--input-len", "0", "--output-len", "1", "--json", *flags]
    return dunlin(*words, status=status, LD_LIBRARY_PATH=str(EMULATOR), DUNLIN_EMULATOR=settings)


def test_the_opening_check_tries_every_kernel_that_a_long_prompt_gets(tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 128, "num_hidden_layers": 1}
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps(sizes), "--quantization", "fp8"]
    flags += ["--device", "cuda", "--input-len", "128", "--repetitions", "1"]
    bench(f"trace={tmp_path}/trace,multiprocessors=1", *flags, status=0)
    # The check's last launch is a draw with a rank, which the benchmark does not ask for.
    checked, _, used = (tmp_path / "trace").read_text().rpartition("launch draw_rank")
    checked, used = (set(re.findall(r"dn_(?:product|attend)\w+", text)) for text in (checked, used))
    assert "dn_product_fp8_256x128" in used and used <= checked


@pytest.mark.parametrize("kernels", ["dn_product", "256x128", "narrow", "wide"])
def test_a_kernel_that_fails_its_check_at_start_is_never_used(kernels):
    refused = bench(f"wrong_kernel={kernels}", "--device", "cuda", status=1)
    assert refused.stdout == "" and "check" in refused.stderr
    passed_over = bench(f"wrong_kernel={kernels}", "--device", "auto", status=0)
    assert json.loads(passed_over.stdout)["device"] == "cpu"
    assert "passed over cuda" in passed_over.stderr


@pytest.mark.heavy
def test_wrong_narrowing_is_caught_at_the_start_of_a_model_with_adapters():
    flags = ["--device", "cuda", "--enable-lora"]
    assert "opening check" in bench("wrong_kernel=dn_narrow_inputs", *flags, status=1).stderr


def test_each_rank_takes_a_gpu_of_its_own(tmp_path):
    flags = ["--device", "cuda", "-tp", "2"]
    bench(f"trace={tmp_path}/trace", *flags, status=0)
    assert set(re.findall(r"^device (\d)", (tmp_path / "trace").read_text(), re.M)) == {"0", "1"}
    assert "a GPU of its own" in bench("devices=1", *flags, status=1).stderr
