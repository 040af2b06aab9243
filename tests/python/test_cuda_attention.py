"""Every form of the CUDA attention kernels: against the CPU in float32, and against each other."""

import json
import shutil

import numpy as np
import pytest
from checkpoint_files import Tensor, write_tensors
from cuda_tools import needs_kernels
from library import request, run_batches
from tiny import VOCAB, tiny_model

pytestmark = [needs_kernels, pytest.mark.device("cuda")]

WIDTH = 32


def heads(count, kv_heads, size, **more):
    return {"num_attention_heads": count, "num_key_value_heads": kv_heads, "head_dim": size, **more}


def latents(count, rank, turned):
    return {
        **{"model_type": "deepseek_v3", "first_k_dense_replace": 1, "q_lora_rank": None},
        **{"num_attention_heads": count, "num_key_value_heads": count, "kv_lora_rank": rank},
        **{"qk_nope_head_dim": 16, "qk_rope_head_dim": turned, "v_head_dim": 16},
        **{"n_routed_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8},
        **{"n_group": 1, "topk_group": 1},
    }


SHAPES = {
    "32": heads(6, 2, 22),
    "64": heads(4, 1, 64, sliding_window=270),
    "96": heads(3, 1, 80),
    "128": heads(2, 2, 128),
    "256": heads(2, 1, 256, sliding_window=45),
    "plain": heads(1, 1, 320),
    "many heads": heads(20, 1, 32, sliding_window=33),
    "latent 64": latents(3, 45, 6),
    "latent 576": latents(2, 512, 64),
}
QUICK = ["32 int8", "64 fp8", "128 auto", "latent 64 fp8", "latent 576 auto"]


def bf16(values):
    bits = np.asarray(values, "<f4").view("<u4") >> 16
    return Tensor("BF16", list(bits.shape), bits.astype("<u2").tobytes())


def projections(config):
    """The rows and columns of each."""
    count = config["num_attention_heads"]
    if "kv_lora_rank" not in config:
        size = config["head_dim"]
        keys = (config["num_key_value_heads"] * size, WIDTH)
        queries = (count * size, WIDTH)
        return {"q_proj": queries, "k_proj": keys, "v_proj": keys, "o_proj": queries[::-1]}
    rank, turned = config["kv_lora_rank"], config["qk_rope_head_dim"]
    return {
        "q_proj": (count * (16 + turned), WIDTH),
        "kv_a_proj_with_mqa": (rank + turned, WIDTH),
        "kv_b_proj": (count * 32, rank),
        "o_proj": (WIDTH, count * 16),
    }


def write_attention(folder, shape):
    """A model whose logits are one sharp attention's output. Its input is exact in BF16, so that
    a cache of one byte rounds alike on both devices."""
    config = {
        **{"model_type": "mistral", "vocab_size": VOCAB, "num_hidden_layers": 1},
        **{"hidden_size": WIDTH, "intermediate_size": 8, "rms_norm_eps": 1e-12},
        **{"max_position_embeddings": 16384, "sliding_window": None, **shape},
    }
    random = np.random.default_rng(0)

    def matrix(rows, columns, gain=1):
        return random.standard_normal((rows, columns)) * gain / columns**0.5

    layer = {f"self_attn.{name}": matrix(*size, 1.5) for name, size in projections(config).items()}
    layer |= {f"mlp.{name}_proj": np.zeros((8, WIDTH)) for name in ("gate", "up")}
    layer |= {"mlp.down_proj": np.zeros((WIDTH, 8))}
    layer |= {f"{name}_layernorm": np.ones(WIDTH) for name in ("input", "post_attention")}
    if "kv_lora_rank" in config:
        layer["self_attn.kv_a_layernorm"] = np.ones(config["kv_lora_rank"])
    weights = {f"model.layers.0.{name}": values for name, values in layer.items()}
    weights["model.embed_tokens"] = random.choice([-1 / 64, 1 / 64], (VOCAB, WIDTH))
    weights |= {"model.norm": np.ones(WIDTH), "lm_head": matrix(VOCAB, WIDTH)}
    write_tensors(folder, {f"{name}.weight": bf16(values) for name, values in weights.items()})
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(tiny_model() / "tokenizer.json", folder)


def scored(model, length, **options):
    prompt = np.random.default_rng(1).integers(3, VOCAB, length)
    scoring = request(prompt, prompt_logprobs=-1, logprobs=-1, max_tokens=1, temperature=0)
    sizes = {"max_model_len": length + 1, "max_num_seqs": 1, "speculative_config": "off"}
    [[result]] = run_batches(model, [[scoring]], **sizes, **options)
    return result.distributions()


def assert_close(found, expected):
    """A key too many or too few moves some logit by about 1."""
    errors = np.abs(found - expected).max(-1)
    assert errors.max() < 0.15 and np.median(errors) < 0.04


@pytest.mark.parametrize(
    ("shape", "cache"),
    [
        pytest.param(name, cache, marks=() if f"{name} {cache}" in QUICK else pytest.mark.full)
        for name in SHAPES
        for cache in ("auto", "fp8", "int8")
    ],
)
def test_every_form_is_right_and_gives_the_same_bits(shape, cache, tmp_path, monkeypatch):
    write_attention(tmp_path, SHAPES[shape])

    def on_cuda(chunk, settings):
        monkeypatch.setenv("DUNLIN_EMULATOR", settings)
        options = {"kv_cache_dtype": cache, "max_num_batched_tokens": chunk}
        return scored(tmp_path, 290, device="cuda", **options)

    # A card of one multiprocessor splits no wide tile, and one of many splits all that it can.
    whole = on_cuda(512, "seed=1,multiprocessors=1")
    assert_close(whole, scored(tmp_path, 290, device="cpu", dtype="float32", kv_cache_dtype=cache))
    assert np.array_equal(on_cuda(7, "seed=2,multiprocessors=3"), whole)
    assert np.array_equal(on_cuda(100, "seed=3,multiprocessors=30,architecture=86"), whole)


@pytest.mark.full
def test_long_segments_follow_short_ones(tmp_path, monkeypatch):
    write_attention(tmp_path, heads(1, 1, 32, sliding_window=2400))
    monkeypatch.setenv("DUNLIN_EMULATOR", "multiprocessors=1")
    whole = scored(tmp_path, 9300, device="cuda", max_num_batched_tokens=2048)
    assert_close(whole, scored(tmp_path, 9300, device="cpu", dtype="float32"))
    monkeypatch.setenv("DUNLIN_EMULATOR", "seed=4")
    assert np.array_equal(scored(tmp_path, 9300, device="cuda", max_num_batched_tokens=31), whole)
