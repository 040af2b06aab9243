"""`quantization`: a float checkpoint is quantised as it loads."""

from functools import cache

import numpy as np
import pytest
from library import refusal, run
from quantized import (
    PROMPT,
    answers,
    checkpoint,
    edited,
    float_model,
    heavy_but,
    mean_kl,
    median_kl,
    prose,
    read_config,
    read_tensors,
    scores,
    scoring,
    transformers_model,
)

TARGETS = ["fp8", "int8", "int4"]


def by_largest_value(weight, target):
    """The plain recipes: FP8 with a scale for each row, and llama.cpp's Q8_0 and Q4_0."""
    import torch
    from packers import round_fp8

    if target == "fp8":
        return round_fp8(weight)
    width = weight.shape[-1]
    groups = torch.nn.functional.pad(weight, (0, -width % 32)).unflatten(-1, (-1, 32))
    low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
    peak = torch.where(high > -low, high, low)
    scale = (peak / (127 if target == "int8" else -8)).half().float()
    codes = (groups / scale).nan_to_num_(0).round_().clamp_(-127, 127 if target == "int8" else 7)
    return codes.mul_(scale).flatten(-2)[..., :width]


@cache
def references(name):
    """The prompt, its exact answers, and those after each plain recipe. The embedding and the
    head get eight bits, as in llama.cpp's files of SmolLM2; routers stay as they are."""
    source = float_model(name)
    model = transformers_model(source, read_tensors(source))
    prompts = [prose() if name == "smol" else PROMPT]
    exact, plain = answers(model, prompts), {}
    matrices = [
        (key, weight, weight.data)
        for key, weight in model.named_parameters()
        if weight.ndim > 1 and not key.endswith(("bias", ".gate.weight", "router.weight"))
    ]
    for target in TARGETS:
        for key, weight, original in matrices:
            recipe = "int8" if target == "int4" and "layers" not in key else target
            weight.data = by_largest_value(original, recipe)
        plain[target] = answers(model, prompts)
    return prompts, exact, plain


@pytest.mark.heavy
@pytest.mark.parametrize(("target", "allowance"), [("fp8", 0.002), ("int8", 0.002), ("int4", 0)])
def test_a_trained_model_is_as_faithful_as_with_the_plain_recipe(target, allowance):
    prompts, exact, plain = references("smol")
    found = scores(float_model("smol"), prompts, quantization=target)
    assert mean_kl(exact, found) <= mean_kl(exact, plain[target]) + allowance


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "name",
    heavy_but(["llama", "phi3", "mixtral-fused", "deepseek_v3", "gpt_oss"], "llama", "gpt_oss"),
)
def test_every_kind_of_layer_is_quantised(name, target):
    prompts, exact, plain = references(name)
    found = scores(float_model(name), prompts, quantization=target, dtype="float32")
    # Random weights leave a search little to gain.
    assert 1 / 20 < median_kl(exact, found) / median_kl(exact, plain[target]) < 3


@pytest.mark.parametrize(("target", "bits"), [("fp8", 8.5), ("int8", 8.5), ("int4", 4.5)])
def test_weights_take_no_more_bits_than_the_plain_recipes(target, bits):
    floats, loaded, dummy = (
        run(float_model("dense"), [scoring([5])], **options)[0].stats["model"]
        for options in (
            {},
            {"quantization": target},
            {"quantization": target, "load_format": "dummy"},
        )
    )
    assert target in loaded["weight_format"] and dummy["weight_bytes"] == loaded["weight_bytes"]
    assert (
        loaded["weight_bytes_by_part"]["mlp"] <= floats["weight_bytes_by_part"]["mlp"] * bits / 16
    )


@pytest.mark.parametrize("name", ["llama", "phi3"])
def test_int4_keeps_eight_bits_of_attentions_values(name, tmp_path):
    """With only the values left to lose anything, four bits would lose 200 times as much."""
    source = float_model(name)
    config = read_config(source)
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]

    def keep_only_values(tensors, _):
        for key, weight in tensors.items():
            if key.endswith("qkv_proj.weight"):
                weight[: -config["num_key_value_heads"] * head_dim] = 0
            elif key.endswith("o_proj.weight"):
                weight.zero_().fill_diagonal_(1)
            elif key.endswith(("q_proj.weight", "down_proj.weight")):
                weight.zero_()

    model = edited(source, tmp_path, keep_only_values)
    exact, int8, int4 = (
        scores(model, [PROMPT], dtype="float32", **options)
        for options in ({}, {"quantization": "int8"}, {"quantization": "int4"})
    )
    assert median_kl(exact, int4) < 10 * median_kl(exact, int8)


@pytest.mark.parametrize(
    ("case", "method", "others"),
    [
        ("fp8-block-oblong", "fp8", ["int8", "awq"]),
        ("awq-deepseek", "awq", ["int4", "gptq"]),
        ("gptq8", "gptq", ["int8", "fp8"]),
        ("w8a8-ragged", "compressed-tensors", ["int8"]),
        ("fbgemm", "fbgemm_fp8", ["int4"]),
        ("mxfp4", "mxfp4", ["fp8"]),
    ],
)
def test_a_quantised_checkpoint_takes_only_its_own_method(case, method, others):
    model = checkpoint(case)
    assert np.array_equal(scores(model, [PROMPT], quantization=method), scores(model, [PROMPT]))
    for other in others:
        message = refusal(model, quantization=other).replace(str(model), "")
        assert method in message and other in message


@pytest.mark.parametrize("method", ["awq", "int3"])
def test_a_float_checkpoint_takes_only_the_three_targets(method):
    message = refusal(float_model("llama"), quantization=method)
    assert all(word in message for word in ["quantization", *TARGETS])


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("target", TARGETS)
def test_a_weight_that_is_not_finite_is_refused(target, value, tmp_path):
    module = "model.layers.1.mlp.up_proj"

    def spoil(tensors, _):
        tensors[f"{module}.weight"][-1, -1] = value

    assert module in refusal(edited(float_model("llama"), tmp_path, spoil), quantization=target)
