"""How formats are found, spelled and sized. test_parity.py checks their values."""

import json
import shutil

import numpy as np
import pytest
from cli_helpers import dunlin
from library import run
from quantized import (
    PROMPT,
    checkpoint,
    edited,
    float_model,
    reference,
    scores,
    scoring,
)
from quantized_cases import CASES


def inspect(model, *words):
    return json.loads(dunlin("inspect", model, "--json", *words).stdout)


def test_the_packers_give_the_formats_known_words():
    from packers import AWQ_ORDER, pack_words

    def word(fields, *layout):
        return pack_words(fields, *layout).item() & 0xFFFFFFFF

    assert word([1, 2, 3, 4, 5, 6, 7, 15], 4, AWQ_ORDER) == 0xF6427531
    assert word([8, 7] * 4, 4, AWQ_ORDER) == 0x77778888
    assert word([1, 2, 3, 4, 5, 6, 7, 15], 4) == 0xF7654321
    assert word([0, 127, 128, 255], 8) == 0xFF807F00


def test_a_scale_may_lie_in_another_file(tmp_path):
    from safetensors.torch import load_file, save_file

    case = "fp8-block-oblong"
    shutil.copyfile(checkpoint(case) / "config.json", tmp_path / "config.json")
    tensors = load_file(checkpoint(case) / "model.safetensors")
    # One layer's scales come before its weights, and the other's after.
    files = {name: f"{int(('scale' in name) == ('.0.' in name))}.safetensors" for name in tensors}
    for file in set(files.values()):
        save_file({name: t for name, t in tensors.items() if files[name] == file}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    found = scores(tmp_path, [PROMPT], dtype="float32", tokenizer=str(checkpoint(case)))
    assert np.abs(found - reference(case)).max() < 1e-3


SPARSE = {"format": "dense", "sparsity_structure": "2:4", "targets": ["Linear"], "ignore": []}
KV_SCHEME = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}


@pytest.mark.parametrize(
    "settings",
    [
        {"sparsity_config": SPARSE},
        {"format": "dense", "config_groups": {}, "kv_cache_scheme": KV_SCHEME},
        {"quant_method": "modelopt", "kv_cache_scheme": KV_SCHEME},
    ],
    ids=["sparse", "cache-only", "modelopt-cache-only"],
)
def test_compressed_tensors_of_floats_run_as_those_floats(settings, tmp_path):
    def label(_, config):
        config["quantization_config"] = {"quant_method": "compressed-tensors", **settings}

    source = float_model("llama")
    assert np.array_equal(
        scores(edited(source, tmp_path, label), [PROMPT]), scores(source, [PROMPT])
    )


@pytest.mark.parametrize("case", ["modelopt-fp8-phi3", "modelopt-nvfp4-deepseek"])
def test_inspect_sizes_the_modules_that_wildcards_exclude_as_floats(case):
    loaded = run(checkpoint(case), [scoring([5])])[0].stats["model"]
    assert inspect(checkpoint(case))["weight_bytes_by_part"] == loaded["weight_bytes_by_part"]


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "modelopt"},
        {"quant_method": "modelopt_fp4", "quantization": {"quant_algo": "NVFP4"}},
        {"quant_library": "modelopt", "quant_algo": "NVFP4"},
    ],
    ids=["in-its-file", "nested", "no-method"],
)
def test_other_spellings_of_a_modelopt_config(settings, tmp_path):
    source = checkpoint("modelopt-nvfp4")
    edited(source, tmp_path, lambda _, config: config.update(quantization_config=settings))
    if len(settings) == 1:
        shutil.copy(source / "hf_quant_config.json", tmp_path)
    found = scores(tmp_path, [PROMPT], quantization="modelopt_fp4")
    assert np.array_equal(found, scores(source, [PROMPT]))


@pytest.mark.parametrize(
    ("case", "bits"),
    [
        ("fp8-block", 8),
        ("fbgemm", 8),
        ("w8a8", 8),
        ("awq", 4),
        ("gptq4-ordered", 4),
        ("w4a16", 4),
        ("nvfp4", 4),
        ("modelopt-fp8", 8),
        ("modelopt-nvfp4", 4),
        ("ct-mxfp4", 4),
        ("mxfp4", 4),
    ],
)
def test_inspect_and_dummy_weights_follow_the_config(case, bits, tmp_path):
    model, floats = checkpoint(case), inspect(float_model(CASES[case][0]))
    loaded = run(model, [scoring([5])])[0].stats["model"]
    for path in model.glob("*config.json"):
        shutil.copy(path, tmp_path)
    dummy = run(tmp_path, [scoring(PROMPT)], load_format="dummy")[0]
    assert np.isfinite(dummy.distributions()).all() and dummy.distributions().std(0).min() > 0

    assert loaded["weight_format"] != floats["weight_format"]
    for found in (inspect(model), inspect(tmp_path, "--load-format=dummy"), dummy.stats["model"]):
        assert found.get("runnable", True)
        assert found["weight_format"] == loaded["weight_format"]
        assert found["parameters"] == floats["parameters"]
        assert found["weight_bytes"] == pytest.approx(loaded["weight_bytes"], rel=0.05)

    # Scales take at most a bit for each weight; the embedding, head and so on are as they were.
    part = "experts" if case == "mxfp4" else "mlp"
    share = loaded["weight_bytes_by_part"][part] / floats["weight_bytes_by_part"][part]
    assert bits <= 16 * share <= bits + 1
    expanded = run(model, [scoring([5])], dequantize=True)[0].stats["model"]
    assert expanded["weight_bytes"] >= floats["weight_bytes"]
