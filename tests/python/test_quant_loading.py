"""The loader's rarer paths: weights that must be expanded, and tensors read in many pieces."""

import re

import numpy as np
import pytest
from library import refusal
from quantized import (
    PROMPT,
    answers,
    checkpoint,
    edited,
    float_model,
    read_config,
    read_tensors,
    scores,
    transformers_model,
    write_float_model,
    write_model,
)
from quantized_cases import MODELS, awq, gptq


def assert_equals_transformers(source, config, folder, **options):
    import packers

    packed = getattr(packers, config["quant_method"])(read_tensors(source), config)
    settings = {**read_config(source), "quantization_config": packed.config}
    write_model(folder, source, packed.stored, settings)
    expected = answers(transformers_model(source, packed.exact), [PROMPT[:9]])
    assert np.abs(scores(folder, [PROMPT[:9]], dtype="float32", **options) - expected).max() < 1e-3


def test_groups_that_are_no_multiple_of_eight(tmp_path):
    assert_equals_transformers(float_model("forties"), awq(20), tmp_path)


def test_scattered_groups_of_uneven_sizes(tmp_path, monkeypatch):
    def uneven(columns, size):
        return np.maximum(np.arange(columns) - 3, 0) // size

    monkeypatch.setattr("packers.groups_in_order", uneven)
    assert_equals_transformers(float_model("biased"), gptq(desc_act=True), tmp_path)


def test_a_quantised_router(tmp_path, monkeypatch):
    monkeypatch.setattr("packers.PROJECTION", re.compile(r"(.*mlp\.gate)\.weight"))
    assert_equals_transformers(float_model("deepseek"), gptq(), tmp_path)
    assert "model.layers.1.mlp.gate.qweight" in read_tensors(tmp_path)


@pytest.mark.heavy
@pytest.mark.parametrize("config", [awq(128), gptq(8, 128, desc_act=True)], ids=["awq", "gptq"])
def test_input_major_tensors_of_several_pieces(config, tmp_path, monkeypatch):
    """With 64 threads a piece is 1 MiB, and these codes take 1.1 or 2.3."""
    monkeypatch.setitem(MODELS, "wide", {**MODELS["one-layer"], "intermediate_size": 9344})
    source = tmp_path / "floats"
    source.mkdir()
    write_float_model("wide", source)
    assert_equals_transformers(source, config, tmp_path, threads=64)


@pytest.mark.parametrize("target", ["fp8", "int8", "int4"])
def test_weights_quantised_at_load_can_be_expanded_again(target):
    model, options = float_model("gpt_oss"), {"dtype": "float32", "quantization": target}
    packed = scores(model, [PROMPT[:9]], **options)
    assert np.abs(scores(model, [PROMPT[:9]], dequantize=True, **options) - packed).max() < 1e-3
    assert np.abs(scores(model, [PROMPT[:9]], dtype="float32") - packed).max() > 1e-3


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [("gptq4-sym", "bias", 1), ("w4a16-unpacked-zeros", "weight_zero_point", -9)],
    ids=["spare-bias", "wide-zero"],
)
def test_a_value_that_would_be_lost_is_refused(case, name, value, tmp_path):
    name = f"model.layers.0.mlp.up_proj.{name}"

    def spoil(tensors, _):
        tensors[name].view(-1)[-1] = value

    assert name in refusal(edited(checkpoint(case), tmp_path, spoil))
