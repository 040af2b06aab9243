"""`kv_cache_dtype`, against transformers with a cache that rounds what it is given."""

from functools import cache

import numpy as np
import pytest
from library import TIERS, refusal, run
from quantized import (
    BRIEF_PROMPTS,
    answers,
    edited,
    float_model,
    heavy_but,
    median_kl,
    read_config,
    read_tensors,
    scores,
    scoring,
    share_equal,
    transformers_model,
)
from tiny import VOCAB

# Past every window, and past the first segment of attention's keys.
LONG = np.random.default_rng(3).integers(3, VOCAB, 300).tolist()
SCHEME = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": False}
# The names of the keys' and the values' scales, and their shape.
SPELLINGS = {
    "compressed-tensors": ("k_scale", "v_scale", (1,)),
    "by-head": ("k_scale", "v_scale", (2, 1, 1)),
    "modelopt": ("k_proj.k_scale", "v_proj.v_scale", ()),
    "output-scale": ("k_proj.output_scale", "v_proj.output_scale", ()),
    "shared": ("kv_scale", "kv_scale", ()),
}


def stored_scales(layer, spelling):
    """No powers of two, which would round as 1 does; some are so small that values are clamped."""
    import torch
    from packers import random_for

    *names, shape = SPELLINGS[spelling]
    names = [f"model.layers.{layer}.self_attn.{name}" for name in names]
    draws = [np.exp(random_for(name).uniform(-6, -3, shape)) for name in names]
    return [(n, torch.tensor(d, dtype=torch.float32)) for n, d in zip(names, draws, strict=True)]


def with_scales(name, spelling, folder):
    def add(tensors, config):
        for layer in range(config["num_hidden_layers"]):
            tensors.update(stored_scales(layer, spelling))
        if SPELLINGS[spelling][0] == "k_scale":
            strategy = "attn_head" if spelling == "by-head" else "tensor"
            config["quantization_config"] = {
                "quant_method": "compressed-tensors",
                "format": "dense",
                "config_groups": {},
                "kv_cache_scheme": {**SCHEME, "strategy": strategy},
            }

    return edited(float_model(name), folder, add) if spelling else float_model(name)


def round_int8(x):
    scale = (x.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
    return (x / scale).round() * scale


def rounding_cache(kind, spelling, latent):
    import torch
    from packers import round_fp8
    from transformers import DynamicCache

    def rounded(keys, values, layer):
        if kind == "int8" and latent:
            row = round_int8(torch.cat([keys, values], -1))
            return row.split([keys.shape[-1], values.shape[-1]], -1)
        if kind == "int8":
            return round_int8(keys), round_int8(values)
        k_scale, v_scale = [s for _, s in stored_scales(layer, spelling)] if spelling else (1, 1)
        # For latent attention these are the latent and the rotated key, which share k_scale.
        return round_fp8(keys, k_scale), round_fp8(values, k_scale if latent else v_scale)

    class RoundingCache(DynamicCache):
        def update(self, keys, values, layer, *args, **kwargs):
            return super().update(*rounded(keys, values, layer), layer, *args, **kwargs)

    return RoundingCache()


@cache
def references(name, kind, spelling):
    """Rounded for the brief prompts and the long one, then unrounded for the long one."""
    source = float_model(name)
    model = transformers_model(source, read_tensors(source))
    latent = "kv_lora_rank" in read_config(source)
    brief, long = (
        answers(model, prompts, cache=rounding_cache(kind, spelling, latent))
        for prompts in (BRIEF_PROMPTS, [LONG])
    )
    return brief, long, answers(model, [LONG])


def assert_equals_transformers(name, kind, spelling=None, folder=None, **options):
    brief, long, unrounded = references(name, kind, spelling)
    model, prompts = with_scales(name, spelling, folder), [*BRIEF_PROMPTS, LONG]
    found = scores(model, prompts, dtype="float32", kv_cache_dtype=kind, **options)
    assert share_equal(brief, found[: len(brief)]) > 0.8
    # Medians, since one value rounded the other way may change a token's experts.
    errors = [np.median(np.abs(long - other).max(-1)) for other in (found[len(brief) :], unrounded)]
    assert errors[0] < errors[1] / 4


@pytest.mark.parametrize("isa", TIERS)
@pytest.mark.parametrize("kind", heavy_but(["fp8", "int8"], "int8"))
@pytest.mark.parametrize("name", ["llama", "deepseek"])
def test_every_tier_equals_transformers(name, kind, isa):
    assert_equals_transformers(name, kind, isa=isa)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["fp8", "int8"])
@pytest.mark.parametrize("name", ["mistral", "qwen3", "gpt_oss", "deepseek_v3"])
def test_windows_norms_and_sinks_equal_transformers(name, kind, tmp_path):
    assert_equals_transformers(name, kind, "modelopt" if name == "gpt_oss" else None, tmp_path)


@pytest.mark.parametrize("spelling", heavy_but(SPELLINGS, "by-head"))
def test_fp8_uses_the_checkpoints_scales(spelling, tmp_path):
    assert_equals_transformers("llama", "fp8", spelling, tmp_path)


def test_latents_use_the_keys_scale(tmp_path):
    assert_equals_transformers("deepseek", "fp8", "compressed-tensors", tmp_path)


@pytest.mark.parametrize("kind", ["auto", "int8"])
def test_other_caches_ignore_those_scales(kind, tmp_path):
    models = with_scales("llama", "by-head", tmp_path), float_model("llama")
    assert np.array_equal(*(scores(model, [LONG], kv_cache_dtype=kind) for model in models))


@pytest.mark.parametrize("kind", heavy_but(["fp8", "int8"], "fp8"))
@pytest.mark.parametrize(
    ("name", "options"),
    [("llama", {}), ("deepseek", {}), ("deepseek", {"mla": "expanded"})],
    ids=["ordinary", "absorbed", "expanded"],
)
def test_default_dtype_loses_no_more_than_each_rounding_does(name, options, kind):
    _, rounded, exact = references(name, kind, None)
    floats, found = (
        median_kl(exact, scores(float_model(name), [LONG], kv_cache_dtype=each, **options))
        for each in ("auto", kind)
    )
    # Independent errors add up; twice their sum leaves room for chance.
    assert found < 2 * (floats + median_kl(exact, rounded))


def test_fp8_e4m3_is_fp8_and_bytes_halve():
    results = {
        kind: run(float_model("qwen3"), [scoring(LONG)], kv_cache_dtype=kind)[0]
        for kind in ("auto", "fp8", "fp8_e4m3", "int8")
    }
    assert results["fp8"].bits() == results["fp8_e4m3"].bits() != results["auto"].bits()
    size = {kind: result.stats["model"]["kv_bytes_per_token"] for kind, result in results.items()}
    assert size["fp8"] == size["auto"] / 2
    # A float for each head's 64 bytes.
    assert size["fp8"] < size["int8"] <= size["fp8"] * 68 / 64


@pytest.mark.parametrize("values", [[float("nan")], [0.0], [-1.0], [0.1, 0.2, 0.3]], ids=str)
def test_a_bad_scale_is_refused(values, tmp_path):
    import torch

    name = "model.layers.1.self_attn.v_scale"
    model = with_scales("llama", "compressed-tensors", tmp_path)
    (tmp_path / "bad").mkdir()
    bad = edited(model, tmp_path / "bad", lambda t, _: t.update({name: torch.tensor(values)}))
    assert name in refusal(bad, kv_cache_dtype="fp8")


def test_another_type_is_refused_with_those_supported():
    message = refusal(float_model("llama"), kv_cache_dtype="fp8_e5m2")
    assert "kv_cache_dtype" in message and "fp8_e4m3" in message and "int8" in message
