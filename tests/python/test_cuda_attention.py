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


def sparse(shape, count, size, chosen=262):
    indexer = {"index_n_heads": count, "index_head_dim": size, "index_topk": chosen}
    return {**shape, **indexer, "model_type": "deepseek_v32", "q_lora_rank": 8}


SHAPES = {
    "32": heads(6, 2, 22),
    "64": heads(4, 1, 64, sliding_window=270),
    "96": heads(3, 1, 80),
    "128": heads(2, 2, 128),
    "256": heads(2, 1, 256, sliding_window=45),
    "512": heads(10, 1, 320, sliding_window=70),
    "plain": heads(1, 1, 520),
    "many heads": heads(20, 1, 32, sliding_window=33),
    "latent 64": latents(3, 45, 6),
    "latent 576": latents(2, 512, 64),
    "gathered 64": sparse(latents(3, 45, 6), 18, 20),
    "gathered 64 wide": sparse(latents(18, 32, 4), 3, 100, 250),
    "gathered 576": sparse(latents(2, 100, 8), 2, 136),
    "gathered 576 wide": sparse(latents(17, 512, 64), 2, 128),
    "gathered plain": sparse(latents(2, 520, 8), 2, 24, 70),
}
QUICK = ["32 int8", "64 fp8", "128 auto", "latent 64 fp8", "latent 576 auto", "gathered 64 int8"]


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
    low, queries = config["q_lora_rank"], count * (16 + turned)
    factors = {"q_a_proj": (low, WIDTH), "q_b_proj": (queries, low)}
    return {
        **(factors if low else {"q_proj": (queries, WIDTH)}),
        "kv_a_proj_with_mqa": (rank + turned, WIDTH),
        "kv_b_proj": (count * 32, rank),
        "o_proj": (WIDTH, count * 16),
    }


def indexer_weights(config, random):
    """Every query ranks the keys alike, by two signs of their tokens' embeddings. So rounding tips
    no choice, and most keys tie with others. An embedding's first number is constant."""
    count, size, low = (config[key] for key in ("index_n_heads", "index_head_dim", "q_lora_rank"))

    def from_columns(rows, columns, used):
        matrix = np.zeros((rows, columns))
        matrix[:, used] = random.standard_normal((rows, len(used)))
        return matrix

    unturned = np.arange(size) >= config["qk_rope_head_dim"]
    query_down = random.standard_normal((low, WIDTH)) / WIDTH**0.5
    query_down[0] = np.eye(WIDTH)[0]
    return {
        "q_a_proj.weight": query_down,
        "q_a_layernorm.weight": np.ones(low),
        "indexer.wq_b.weight": from_columns(count * size, low, [0]),
        "indexer.wk.weight": from_columns(size, WIDTH, [0, 1, 2]),
        "indexer.weights_proj.weight": from_columns(count, WIDTH, [0]),
        "indexer.k_norm.weight": unturned,
        "indexer.k_norm.bias": unturned * random.standard_normal(size),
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
    weights = {f"{name}.weight": values for name, values in weights.items()}
    if "index_topk" in config:
        weights["model.embed_tokens.weight"][:, 0] = 1 / 64
        for name, values in indexer_weights(config, random).items():
            weights[f"model.layers.0.self_attn.{name}"] = values
    write_tensors(folder, {name: bf16(values) for name, values in weights.items()})
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(tiny_model() / "tokenizer.json", folder)


def scored(model, length, **options):
    prompt = np.random.default_rng(1).integers(3, VOCAB, length)
    scoring = request(prompt, prompt_logprobs=-1, logprobs=-1, max_tokens=1, temperature=0)
    sizes = {"max_model_len": length + 1, "max_num_seqs": 1, "speculative_config": "off"}
    [[result]] = run_batches(model, [[scoring]], **sizes | options)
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


def test_keys_are_chosen_alike_by_few_warps_and_by_many_in_waves(tmp_path):
    """Room for a million keys gives a token 32 warps, and leaves scratch for 32 tokens' scores."""
    shape = sparse(latents(1, 8, 2), 4, 16, 33) | {"max_position_embeddings": 1 << 21}
    write_attention(tmp_path, shape)
    few = scored(tmp_path, 90, device="cuda")
    assert_close(few, scored(tmp_path, 90, device="cpu", dtype="float32"))
    sizes = {"max_model_len": 1_100_000, "max_num_batched_tokens": 80}
    assert np.array_equal(scored(tmp_path, 90, device="cuda", **sizes), few)


@pytest.mark.full
def test_long_segments_follow_short_ones(tmp_path, monkeypatch):
    write_attention(tmp_path, heads(1, 1, 32, sliding_window=2400))
    monkeypatch.setenv("DUNLIN_EMULATOR", "multiprocessors=1")
    whole = scored(tmp_path, 9300, device="cuda", max_num_batched_tokens=2048)
    assert_close(whole, scored(tmp_path, 9300, device="cpu", dtype="float32"))
    monkeypatch.setenv("DUNLIN_EMULATOR", "seed=4")
    assert np.array_equal(scored(tmp_path, 9300, device="cuda", max_num_batched_tokens=31), whole)
