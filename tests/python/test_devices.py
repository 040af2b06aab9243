"""Choosing a device, `dunlin check` and the opening check.

Most tests use a command in which the CPU stands in for each accelerator: see faults/devices.c.
"""

import json
import os
import re
import subprocess
import sys
from glob import glob

import devices
import pytest
from cli_helpers import dunlin, refusal, write_reciter
from paths import BINDING_VARIABLES, driver
from quantized import checkpoint
from test_speculation import setup_of
from tiny import FAMILIES, tiny_model

FAKED = driver("dunlin_on_fake_devices")
ACCELERATORS = [pytest.param(name, marks=pytest.mark.device(name)) for name in devices.DEVICES[1:]]
HAS_ACCELERATOR = any(glob(f"/dev/{name}") for name in ("nvidia*", "kfd", "accel*", "vfio/[0-9]*"))
on_fakes = pytest.mark.device("cpu")


def faked(*words, status=0, **variables):
    return dunlin(*words, status=status, command=FAKED, **{"DUNLIN_DEVICE": "", **variables})


def report(*words, **keywords):
    return json.loads(faked(*words, "--json", **keywords).stdout)


def start(model, *words, **keywords):
    """What the start said."""
    return faked("run", model, "a", "--max-tokens=1", *words, **keywords).stderr


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder)
    return folder


def recite(model, *words, **keywords):
    """What the start said."""
    result = faked("run", model, "u", "--temperature=0", *words, **keywords)
    assert result.stdout == ("" if keywords.get("status") else "vwxyz\n")
    return result.stderr


# Choosing


@on_fakes
def test_without_accelerators_auto_is_the_cpu_and_says_nothing(reciter):
    assert recite(reciter) == recite(reciter, "--device=cpu")
    found = report("inspect", reciter)
    assert (found["device"], found["passed_over"]) == ("cpu", None)


@on_fakes
@pytest.mark.parametrize(
    ("present", "expected"), [("pjrt", "pjrt"), ("pjrt tpu", "tpu"), ("pjrt tpu cuda", "cuda")]
)
def test_auto_takes_the_best_accelerator(reciter, present, expected):
    variables = {f"FAKE_{name}": "sound" for name in present.split()}
    assert f"running on Fake {expected}" in recite(reciter, **variables)
    assert report("inspect", reciter, **variables)["device"] == expected
    assert "running on" not in recite(reciter, "--device=cpu", **variables)


@on_fakes
def test_bench_names_the_device(reciter):
    sizes = ["--input-len=4", "--output-len=0", "--repetitions=1"]
    assert report("bench", reciter, *sizes, FAKE_tpu="sound")["device"] == "tpu"


FAULTS = [
    ("locked", "the fake cuda is locked"),
    ("small", "needs"),
    ("decode", "Fake cuda failed its opening check"),
]


@on_fakes
@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_auto_says_what_it_passed_over(reciter, fault, cause):
    said = recite(reciter, FAKE_cuda=fault)
    assert "running on the CPU, having passed over cuda (" in said and cause in said
    said = recite(reciter, FAKE_cuda=fault, FAKE_pjrt="sound")
    assert "running on Fake pjrt" in said and cause in said


@on_fakes
@pytest.mark.parametrize(("fault", "cause"), [*FAULTS, (None, "there is no fake cuda")])
@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_a_named_device_never_falls_back(reciter, name, fault, cause):
    variables = {"FAKE_tpu": "sound"} | ({"FAKE_cuda": fault} if fault else {})
    assert cause in recite(reciter, "--device", name, status=1, **variables)


@on_fakes
def test_the_environment_gives_defaults_and_a_plug_in_means_pjrt(reciter):
    def device(*words, **variables):
        everything = {f"FAKE_{name}": "sound" for name in ("cuda", "tpu", "pjrt")}
        return report("inspect", reciter, *words, **everything, **variables)["device"]

    assert device(DUNLIN_DEVICE="tpu") == "tpu"
    assert device("--device=auto", DUNLIN_DEVICE="tpu") == "cuda"
    assert device("--pjrt-plugin=a.so", DUNLIN_DEVICE="cpu") == "pjrt"
    assert device("--pjrt-plugin=a.so", "--device=tpu") == "tpu"
    assert device(DUNLIN_PJRT_PLUGIN="a.so") == "cuda"
    assert "DUNLIN_DEVICE" in faked("inspect", reciter, status=1, DUNLIN_DEVICE="gpu").stderr
    assert "auto|cpu|cuda" in faked("inspect", reciter, "--device=xpu", status=2).stderr


@on_fakes
def test_inspect_sizes_against_the_device(reciter):
    found = report("inspect", reciter, "--device=cuda", FAKE_cuda="small")
    assert found["device"] == "cuda" and not found["fits"]
    assert 0.5 < found["memory_available_bytes"] / 2**20 <= 1
    found = report("inspect", reciter, FAKE_cuda="small")
    assert found["device"] == "cpu" and found["fits"] and "cuda" in found["passed_over"]
    assert "Passed over" in faked("inspect", reciter, FAKE_cuda="small").stdout


@on_fakes
def test_a_fault_of_the_checkpoint_is_not_blamed_on_the_device(tmp_path):
    write_reciter(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    assert recite(tmp_path, status=1, FAKE_cuda="sound") == recite(tmp_path, status=1)


@on_fakes
def test_pull_needs_no_device(reciter):
    assert faked("pull", reciter, DUNLIN_DEVICE="tpu").stdout == f"{reciter}\n"


@on_fakes
def test_the_device_decides_the_number_of_processes():
    def processes(**variables):
        return report("inspect", tiny_model(), "-tp=3", "-pp=2", **variables)["ranks"]

    assert [processes(), processes(FAKE_cuda="sound"), processes(FAKE_tpu="sound")] == [6, 6, 2]
    assert processes(FAKE_tpu="decode") == 6


@on_fakes
@pytest.mark.parametrize("fault", ["locked", "small", "decode"])
def test_all_ranks_leave_a_device_that_fails_one(fault):
    said = start(tiny_model(), "-pp=2", FAKE_cuda=fault, FAKE_RANK="1", FAKE_tpu="sound")
    assert "running on Fake tpu" in said and "rank 1 on " in said


@on_fakes
@pytest.mark.heavy
def test_python_takes_the_device_and_the_plug_in(reciter):
    script = f"""import dunlin, pathlib
dunlin.LLM({str(reciter)!r}, device="cpu")
dunlin.LLM({str(reciter)!r}, device="pjrt", pjrt_plugin=pathlib.Path("/absent/plugin.so"))"""
    variables = os.environ | BINDING_VARIABLES
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    assert b"line 3" in done.stderr and b"/absent/plugin.so" in done.stderr.splitlines()[-1]


@pytest.mark.device("cuda")
def test_auto_takes_a_gpu(reciter):
    result = dunlin("run", reciter, "u", "--device=auto", **devices.variables("cuda"))
    assert result.stdout == "vwxyz\n" and "(device cuda, the best one here)" in result.stderr


@pytest.mark.device("pjrt")
@pytest.mark.skipif(HAS_ACCELERATOR, reason="auto would meet this machine's accelerator")
def test_auto_never_takes_the_plug_in_for_the_cpu(reciter):
    words = ["inspect", reciter, "--json", "--pjrt-plugin", devices.pjrt_plugin()]
    assert json.loads(dunlin(*words).stdout)["device"] == "pjrt"
    assert json.loads(dunlin(*words, "--device=auto").stdout)["device"] == "cpu"


# The opening check


@on_fakes
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("decode", ["a decode step", "sliding_attention", "experts", "bf16"]),
        ("window", ["logits of a", "sliding_attention"]),
        ("draws", ["a draw with top-k is wrong"]),
    ],
)
def test_the_opening_check_names_what_failed(fault, words):
    said = start(tiny_model("gpt_oss"), "--device=tpu", status=1, FAKE_tpu=fault)
    assert all(word in said for word in ["Fake tpu failed its opening check", *words]), said


@on_fakes
def test_the_opening_check_runs_only_what_the_model_needs():
    assert "running on Fake tpu" in start(tiny_model("llama"), FAKE_tpu="window")
    # Only its later layers have a window.
    assert "running on the CPU" in start(tiny_model("qwen2"), FAKE_tpu="window")


@on_fakes
@pytest.mark.heavy
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("words", ["--dtype=bfloat16", "--kv-cache-dtype=fp8 -q=int4"])
def test_the_opening_check_has_room_on_both_sides(family, words):
    def share_of_tolerance(fault, status):
        flags = ["--device=cuda", "--verbose", *words.split()]
        said = start(tiny_model(family), *flags, FAKE_cuda=fault, status=status)
        found, allowed = re.search(r"off by (\S+), where (\S+)", said).groups()
        return float(found) / float(allowed)

    assert share_of_tolerance("sound", 0) < 0.6 and share_of_tolerance("decode", 1) > 2


@on_fakes
@pytest.mark.parametrize("case", ["gptq-moe", "ct-mixed", "w8a8-static-asymmetric", "nvfp4"])
def test_the_opening_check_takes_a_checkpoint_that_rounds_activations(case):
    start(checkpoint(case), "--device=cuda", "--activation-quant=checkpoint", FAKE_cuda="sound")


@on_fakes
@pytest.mark.parametrize("case", ["eagle3:llama", "mtp:none", "draft_model:mistral"])
def test_the_opening_check_covers_the_draft(case, tmp_path):
    target, config = setup_of(case, tmp_path)
    words = ["--device=cuda", "-sc", json.dumps(config)]
    start(target, *words, FAKE_cuda="sound")
    assert "logits of a draft's step" in start(target, *words, status=1, FAKE_cuda="draft")


# dunlin check


@pytest.mark.parametrize(
    ("device", "only"),
    [
        pytest.param("cpu", "", marks=[pytest.mark.device("cpu"), pytest.mark.heavy]),
        pytest.param("cpu", "draft", marks=pytest.mark.device("cpu")),
        *(pytest.param(*each.values, "EAGLE", marks=each.marks) for each in ACCELERATORS),
        *(
            pytest.param(*each.values, "", marks=[*each.marks, pytest.mark.full])
            for each in ACCELERATORS
        ),
    ],
)
def test_every_executor_passes(device, only):
    words = ["check", "--device", device, "--json", f"--only={only}"]
    found = json.loads(dunlin(*words, patience_s=900, **devices.variables(device)).stdout)
    assert found["device"] == device and found["passed"]
    assert len(found["cases"]) >= (1 if only else 16)
    for case in found["cases"]:
        assert 0 < case["difference_from_specification"] < case["tolerance"] / 2, case
        assert case["right_draws"] and (case["same_bits"] or device == "pjrt")


@on_fakes
@pytest.mark.parametrize(
    ("device", "fault", "expected"),
    [
        ("cuda", "sound", None),
        ("cuda", "decode", "the logits are wrong"),
        ("cuda", "window", "the logits are wrong"),
        ("cuda", "draws", "a draw with top-k is wrong"),
        ("cuda", "bits", "the bits changed with the batch"),
        ("tpu", "bits", None),
    ],
)
def test_check_finds_faults(device, fault, expected):
    words = ["check", "--device", device, "--only=int8 cache"]
    keywords = {"status": int(bool(expected)), f"FAKE_{device}": fault}
    [case] = report(*words, **keywords)["cases"]
    assert (case["fault"], case["same_bits"]) == (expected, fault not in ("bits", "decode"))
    result = faked(*words, **keywords)
    assert result.stdout.endswith(f"FAILED: {expected}\n" if expected else "ok\n")
    assert ("1 of 1 cases failed on Fake" in result.stderr) == bool(expected)


@on_fakes
def test_check_refuses_bad_input():
    assert "no fake tpu" in faked("check", "--device=tpu", status=1).stderr
    assert "nonsense" in refusal("check", "--only=nonsense", status=1)
    assert "unexpected argument" in refusal("check", "a-model", status=2)
