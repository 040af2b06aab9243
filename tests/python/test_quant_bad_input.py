"""Schemes that are not built, and damaged tensors, are refused by name."""

import pytest
from library import refusal
from quantized import checkpoint, edited

MODULE = "model.layers.0.mlp.up_proj."
EXPERTS = "model.layers.1.mlp.experts."
GROUP = "config_groups.group_0."
NAN, INFINITY = float("nan"), float("inf")
FP8, AWQ, GPTQ, INT8, PACKED = (
    "fp8-block-oblong",
    "awq",
    "gptq4-ordered",
    "w8a8-static-asymmetric",
    "w4a16-ordered",
)
MODELOPT = "modelopt-nvfp4-moe"
ROTATION = {"config_groups": {"r": {"type": "hadamard", "apply": [{"targets": ["Linear"]}]}}}


def refusal_after(case, folder, edit, **options):
    """Without the folder, whose name repeats the test's."""
    return refusal(edited(checkpoint(case), folder, edit), **options).replace(str(folder), "")


@pytest.mark.parametrize(
    ("case", "path", "value", "words"),
    [
        (AWQ, "quant_method", "bitsandbytes", ["bitsandbytes", "awq", "compressed-tensors"]),
        (AWQ, "version", "gemv", ["gemv", "gemm"]),
        (AWQ, "version", "marlin", ["marlin", "gemm"]),
        (AWQ, "bits", 3, ["bits", "3", "4"]),
        (AWQ, "zero_point", False, ["zero_point"]),
        (AWQ, "group_size", 0, ["group_size"]),
        (AWQ, "group_size", "128", ["group_size"]),
        (AWQ, "group_size", 64, ["model.layers.0"]),
        (GPTQ, "bits", 3, ["bits", "3", "4", "8"]),
        (GPTQ, "bits", 2, ["bits", "2", "4", "8"]),
        (GPTQ, "bits", 8, ["model.layers.0"]),
        (GPTQ, "group_size", -2, ["group_size"]),
        (GPTQ, "checkpoint_format", "marlin", ["marlin", "gptq_v2"]),
        (GPTQ, "dynamic", {"-:(": {}}, ["("]),
        ("gptq4-sym", "checkpoint_format", "gptq_v2", ["qzeros"]),
        (FP8, "fmt", "e5m2", ["e5m2", "e4m3"]),
        (FP8, "activation_scheme", "sometimes", ["sometimes", "dynamic", "static"]),
        (FP8, "scale_fmt", "e2m1", ["e2m1", "ue8m0"]),
        (FP8, "weight_block_size", [0, 64], ["weight_block_size"]),
        (FP8, "weight_block_size", [24], ["weight_block_size"]),
        (FP8, "weight_block_size", [64, 24], ["weight_scale_inv"]),
        (
            PACKED,
            "sparsity_config",
            {"format": "sparse-24-bitmask"},
            ["sparse-24-bitmask", "dense"],
        ),
        (PACKED, "transform_config", ROTATION, ["transform_config"]),
        (PACKED, GROUP + "format", "marlin-24", ["marlin-24", "pack-quantized"]),
        (PACKED, GROUP + "weights.num_bits", 3, ["bits", "3", "4", "8"]),
        (PACKED, GROUP + "weights.type", "codebook", ["codebook"]),
        (PACKED, GROUP + "weights.strategy", "diagonal", ["diagonal", "channel"]),
        (PACKED, GROUP + "weights.group_size", 0, ["group_size"]),
        (PACKED, GROUP + "targets", ["re:("], ["("]),
        (PACKED, "config_groups", [1], ["config_groups"]),
        (PACKED, "ignore", ["lm_head", "re:.*up_proj"], ["up_proj"]),
        (MODELOPT, "quant_algo", "NVFP4_AWQ", ["NVFP4_AWQ", "FP8"]),
        (MODELOPT, "quant_algo", None, ["quant_algo is missing"]),
        (MODELOPT, "quant_algo", "FP8", ["U8", "F8_E4M3"]),
        (MODELOPT, "group_size", 32, ["group_size", "16"]),
        (MODELOPT, "pre_quant_scale", True, ["pre_quant_scale"]),
    ],
    ids=lambda value: str(value)[:32],
)
def test_a_config_is_refused(case, path, value, words, tmp_path):
    def change(_, config):
        *parents, key = ["quantization_config", *path.split(".")]
        for parent in parents:
            config = config[parent]
        config[key] = value

    message = refusal_after(case, tmp_path, change)
    assert all(word in message for word in words), message


def test_quantised_tensors_without_their_config_are_refused(tmp_path):
    message = refusal_after(FP8, tmp_path, lambda _, config: config.pop("quantization_config"))
    assert "model.layers.0" in message


NEEDED = [
    (FP8, MODULE + "weight_scale_inv"),
    ("fbgemm", MODULE + "weight_scale"),
    ("fp8-tensor-static", MODULE + "input_scale"),
    (AWQ, MODULE + "scales"),
    (AWQ, MODULE + "qzeros"),
    (GPTQ, MODULE + "qweight"),
    (GPTQ, MODULE + "scales"),
    (GPTQ, MODULE + "qzeros"),
    (GPTQ, MODULE + "g_idx"),
    (INT8, MODULE + "weight_scale"),
    (INT8, MODULE + "input_scale"),
    (INT8, MODULE + "input_zero_point"),
    (PACKED, MODULE + "weight_scale"),
    (PACKED, MODULE + "weight_zero_point"),
    (PACKED, MODULE + "weight_g_idx"),
    ("nvfp4", MODULE + "weight_scale"),
    ("nvfp4", MODULE + "weight_global_scale"),
    ("mxfp4", EXPERTS + "down_proj_scales"),
    ("mxfp4", EXPERTS + "gate_up_proj_bias"),
]


@pytest.mark.parametrize("damage", ["missing", "misshapen"])
@pytest.mark.parametrize(("case", "name"), NEEDED)
def test_a_missing_or_misshapen_tensor_is_named(case, name, damage, tmp_path):
    def change(tensors, _):
        tensor = tensors.pop(name)
        if damage == "misshapen":
            tensors[name] = tensor[:-1].clone() if tensor.numel() > 1 else tensor.repeat(3)

    message = refusal_after(case, tmp_path, change, activation_quant="checkpoint")
    # Without its codes, a module looks like one of floats.
    assert name.removesuffix("qweight") in message


@pytest.mark.parametrize(
    ("case", "name", "change"),
    [
        (FP8, "weight_scale_inv", lambda tensor, _: tensor.T.contiguous()),
        (FP8, "weight", lambda tensor, torch: tensor.view(torch.float8_e5m2)),
        (FP8, "weight", lambda tensor, torch: tensor.view(torch.int8)),
        (AWQ, "qweight", lambda tensor, _: tensor.T.contiguous()),
        (AWQ, "qweight", lambda tensor, torch: tensor.view(torch.float32)),
        (GPTQ, "scales", lambda tensor, torch: tensor.view(torch.int16)),
        (INT8, "weight", lambda tensor, torch: tensor.view(torch.uint8)),
        (PACKED, "weight_shape", lambda tensor, _: tensor.flip(0)),
    ],
)
def test_no_layout_is_guessed(case, name, change, tmp_path):
    import torch

    def edit(tensors, _):
        tensors[MODULE + name] = change(tensors[MODULE + name], torch)

    assert MODULE + name in refusal_after(case, tmp_path, edit)


@pytest.mark.parametrize("dequantize", [False, True], ids=["packed", "dequantized"])
@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        (FP8, MODULE + "weight", 0x7F),
        (FP8, MODULE + "weight", 0xFF),
        (FP8, MODULE + "weight_scale_inv", NAN),
        (FP8, MODULE + "weight_scale_inv", INFINITY),
        ("fp8-ue8m0-bytes", MODULE + "weight_scale_inv", 0xFF),
        ("fp8-tensor-static", MODULE + "weight_scale", NAN),
        ("fp8-tensor-static", MODULE + "input_scale", NAN),
        ("fbgemm", MODULE + "weight_scale", NAN),
        (AWQ, MODULE + "scales", NAN),
        (GPTQ, MODULE + "scales", INFINITY),
        (GPTQ, MODULE + "g_idx", 4),
        (GPTQ, MODULE + "g_idx", -1),
        (INT8, MODULE + "weight_scale", NAN),
        (INT8, MODULE + "input_scale", 0.0),
        (PACKED, MODULE + "weight_scale", NAN),
        (PACKED, MODULE + "weight_g_idx", 3),
        ("nvfp4", MODULE + "weight_scale", 0x7F),
        ("nvfp4", MODULE + "weight_global_scale", 0.0),
        ("ct-mxfp4", MODULE + "weight_scale", 0xFF),
        ("mxfp4", EXPERTS + "gate_up_proj_scales", 0xFF),
    ],
)
def test_a_bad_last_value_is_named(case, name, value, dequantize, tmp_path):
    import torch

    def spoil(tensors, _):
        values = tensors[name].view(-1)
        (values.view(torch.uint8) if values.itemsize == 1 else values)[-1] = value

    options = {"activation_quant": "checkpoint", "dequantize": dequantize}
    assert name in refusal_after(case, tmp_path, spoil, **options)
