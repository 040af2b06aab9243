"""`activation_quant`: activations are rounded as the checkpoint's format rounds them."""

import json
import subprocess
from functools import cache

import numpy as np
import pytest
from library import TIERS
from paths import driver
from quantized import (
    BRIEF_PROMPTS,
    PROMPT,
    answers,
    checkpoint,
    float_model,
    heavy_but,
    mean_kl,
    pack,
    scores,
    share_equal,
    transformers_model,
)
from quantized_cases import ASYMMETRIC, CASES, STATIC

WIDTH = 256
INTEGER = ["w8a8", "w8a8-asymmetric", "w8a8-tensor-static", "w8a8-static-asymmetric", "w8a8-moe"]
FLOATING = [
    "fp8-tensor-static",
    "fp8-tensor-transformers",
    "fp8-tensor-dynamic",
    "fp8-block",
    "fp8-ue8m0",
    "fp8-moe",
    "fbgemm",
    "ct-fp8-static",
    "ct-fp8-channel",
    "ct-fp8-block",
    "ct-mxfp4",
    "nvfp4",
    "modelopt-fp8",
    "modelopt-fp8-channel",
    "modelopt-nvfp4",
]


@cache
def tokens():
    """Rows of many magnitudes, some with outliers, of one sign, full of ties, or all zero."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((200, WIDTH)) * 2.0 ** random.uniform(-20, 8, (200, 1))
    rows[:40, 7] *= 50
    rows[40:50], rows[50:60], rows[60] = np.abs(rows[40:50]), -np.abs(rows[50:60]), 0
    for row, peak in enumerate([6, 7, 8, 127.5, 448, -127.5], 61):
        rows[row] = random.integers(-4 * abs(peak), 4 * abs(peak), WIDTH) / 4
        rows[row, ::16] = peak
    return rows.astype(np.float32)


def assert_rounds_as(oracle, rounding, width=WIDTH):
    import torch

    rows = np.ascontiguousarray(tokens()[:, :width])
    command = [driver("round_values"), json.dumps(rounding), str(width)]
    output = subprocess.run(
        command, input=rows.tobytes(), stdout=subprocess.PIPE, check=True
    ).stdout
    found = np.frombuffer(output, np.float32).reshape(rows.shape)
    np.testing.assert_array_equal(found, oracle(torch.from_numpy(rows)).numpy())


@pytest.mark.parametrize(
    ("preset", "changes", "rounding"),
    [
        ("W8A8", None, {"type": "int8"}),
        ("W8A8", ASYMMETRIC, {"type": "int8", "asymmetric": True}),
        ("W8A8", STATIC, {"type": "int8", "scale": 0.5}),
        ("W8A8", STATIC | ASYMMETRIC, {"type": "int8", "scale": 0.02, "zero": -28}),
        ("W8A8", STATIC | ASYMMETRIC, {"type": "int8", "scale": 0.5, "zero": 3}),
        ("FP8", None, {"type": "fp8", "scale": 0.013}),
        ("FP8_DYNAMIC", None, {"type": "fp8"}),
        ("FP8_BLOCK", None, {"type": "fp8", "group": 128}),
        ("MXFP4", None, {"type": "fp4", "group": 32, "power_of_two": True}),
        ("NVFP4", None, {"type": "fp4", "group": 16, "global_scale": 83.7}),
    ],
    ids=str,
)
def test_values_equal_compressed_tensors_to_the_bit(preset, changes, rounding):
    import torch
    from compressed_tensors.quantization import QuantizationArgs
    from packers_compressed import round_input, scheme

    args = QuantizationArgs(**scheme(preset, inputs=changes)["input_activations"])
    stored = [
        torch.tensor([rounding[key]]) if key in rounding else None
        for key in ("scale", "zero", "global_scale")
    ]
    assert_rounds_as(lambda x: round_input(x, args, *stored), rounding)


@pytest.mark.parametrize("width", [WIDTH, 173])
@pytest.mark.parametrize(
    "settings",
    [
        {"group": 128, "least_peak": 1e-4},
        {"group": 128, "least_peak": 1e-4, "power_of_two": True},
        {"most_peak": 3.0},
    ],
    ids=["deepseek", "ue8m0", "fbgemm"],
)
def test_values_equal_the_fp8_formats_to_the_bit(settings, width):
    from packers import round_fp8

    assert_rounds_as(lambda x: round_fp8(x, **settings), {"type": "fp8", **settings}, width)


def rounding_inputs(model, roundings):
    """A context in which products with the named weights round their inputs. transformers stacks
    the experts, so a weight is known by its address."""
    import torch

    by_address = {}
    for name, weight in model.named_parameters():
        experts, _, projection = name.rpartition(".")
        if weight.ndim == 3:
            stored = projection.replace("gate_up", "gate")
            for index, expert in enumerate(weight):
                by_address[expert.data_ptr()] = roundings[f"{experts}.{index}.{stored}.weight"]
        elif name in roundings:
            by_address[weight.data_ptr()] = roundings[name]

    class Rounding(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            if function is torch.nn.functional.linear and args[1].data_ptr() in by_address:
                args = (by_address[args[1].data_ptr()](args[0]), *args[1:])
            return function(*args, **(kwargs or {}))

    return Rounding()


@cache
def references(case):
    """For the brief prompts without rounding and with it, then the same for the long one."""
    packed = pack(case)
    model = transformers_model(float_model(CASES[case][0]), packed.exact)
    found = []
    for prompts in (BRIEF_PROMPTS, [PROMPT]):
        found.append(answers(model, prompts))
        with rounding_inputs(model, packed.roundings):
            found.append(answers(model, prompts))
    return found


def assert_follows_the_checkpoint(case, **options):
    plain, rounded, *_ = references(case)
    found = scores(
        checkpoint(case), BRIEF_PROMPTS, dtype="float32", activation_quant="checkpoint", **options
    )
    assert share_equal(rounded, plain) == 0
    assert share_equal(rounded, found) > 0.5
    assert mean_kl(rounded, found) < mean_kl(rounded, plain) / 4


@pytest.mark.parametrize(
    "case", heavy_but(INTEGER + FLOATING, "w8a8-static-asymmetric", "fp8-block", "nvfp4")
)
def test_one_layer_equals_transformers_with_the_rounding(case):
    assert_follows_the_checkpoint(case)


@pytest.mark.parametrize("isa", TIERS)
@pytest.mark.parametrize("case", heavy_but(["w8a8", "w8a8-asymmetric"], "w8a8-asymmetric"))
def test_integer_products_of_every_tier_equal_transformers(case, isa):
    assert_follows_the_checkpoint(case, isa=isa)


@pytest.mark.heavy
@pytest.mark.parametrize("case", ["w8a8-tensor-static", "fp8-block"])
def test_dequantized_weights_keep_their_rounding(case):
    assert_follows_the_checkpoint(case, dequantize=True)


@pytest.mark.parametrize("case", heavy_but(INTEGER, "w8a8-static-asymmetric"))
def test_auto_runs_w8a8_as_the_checkpoint_says(case):
    auto, prescribed, none = (
        scores(checkpoint(case), [PROMPT], activation_quant=mode)
        for mode in ("auto", "checkpoint", "none")
    )
    assert np.array_equal(auto, scores(checkpoint(case), [PROMPT]))
    assert np.array_equal(auto, prescribed) and not np.array_equal(auto, none)
    *_, plain, rounded = references(case)
    assert mean_kl(rounded, auto) < mean_kl(rounded, plain)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_named_dtype_rounds_nothing_more(dtype):
    model = checkpoint("w8a8-asymmetric")
    unrounded = scores(model, [PROMPT], dtype=dtype, activation_quant="none")
    assert np.array_equal(scores(model, [PROMPT], dtype=dtype), unrounded)


def test_a_weight_only_checkpoint_prescribes_no_rounding():
    model = checkpoint("gptq4-ordered")
    unrounded = scores(model, [PROMPT], activation_quant="none")
    assert np.array_equal(scores(model, [PROMPT], activation_quant="checkpoint"), unrounded)
