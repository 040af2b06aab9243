"""Writes a checkpoint with a published model's shape and seeded random BF16 weights."""

import json
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

Config = dict[str, Any]
Tensors = Iterator[tuple[str, tuple[int, ...]]]

_COMMON: Config = {"hidden_act": "silu", "tie_word_embeddings": False, "torch_dtype": "bfloat16"}

DEEPSEEK_V2_LITE: Config = {
    **_COMMON,
    "architectures": ["DeepseekV2ForCausalLM"],
    "model_type": "deepseek_v2",
    "num_hidden_layers": 6,  # of 27
    "vocab_size": 102400,
    "hidden_size": 2048,
    "rms_norm_eps": 1e-6,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "q_lora_rank": None,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 1,
    "intermediate_size": 10944,
    "moe_intermediate_size": 1408,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "n_group": 1,
    "topk_group": 1,
    "topk_method": "greedy",
    "scoring_func": "softmax",
    "norm_topk_prob": False,
    "routed_scaling_factor": 1.0,
    "max_position_embeddings": 163840,
    "rope_theta": 10000.0,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40.0,
        "original_max_position_embeddings": 4096,
        "mscale": 0.707,
        "mscale_all_dim": 0.707,
    },
}

PHI_3_MINI: Config = {
    **_COMMON,
    "architectures": ["Phi3ForCausalLM"],
    "model_type": "phi3",
    "num_hidden_layers": 32,
    "vocab_size": 32064,
    "hidden_size": 3072,
    "rms_norm_eps": 1e-5,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "sliding_window": 2047,
    "intermediate_size": 8192,
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
    "rope_theta": 10000.0,
}

# The high bytes of BF16 values. Random bits fill the sign and the low byte.
_NEAR_ONE, _NEAR_TWO_HUNDREDTHS = 0x3F, 0x3C
_ONE = b"\x80\x3f"
_CHUNK_VALUES = 1 << 20


def _gated_mlp(prefix: str, width: int, inner: int) -> Tensors:
    yield f"{prefix}.gate_proj", (inner, width)
    yield f"{prefix}.up_proj", (inner, width)
    yield f"{prefix}.down_proj", (width, inner)


def _deepseek_layer(config: Config, layer: int) -> Tensors:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    latent, value = config["kv_lora_rank"], config["v_head_dim"]
    plain, rotary = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
    yield "self_attn.q_proj", (heads * (plain + rotary), width)
    yield "self_attn.kv_a_proj_with_mqa", (latent + rotary, width)
    yield "self_attn.kv_a_layernorm", (latent,)
    yield "self_attn.kv_b_proj", (heads * (plain + value), latent)
    yield "self_attn.o_proj", (width, heads * value)
    if layer < config["first_k_dense_replace"]:
        yield from _gated_mlp("mlp", width, config["intermediate_size"])
        return
    inner = config["moe_intermediate_size"]
    yield "mlp.gate", (config["n_routed_experts"], width)
    yield from _gated_mlp("mlp.shared_experts", width, inner * config["n_shared_experts"])
    for expert in range(config["n_routed_experts"]):
        yield from _gated_mlp(f"mlp.experts.{expert}", width, inner)


def _phi_layer(config: Config, _layer: int) -> Tensors:
    width, inner = config["hidden_size"], config["intermediate_size"]
    yield "self_attn.qkv_proj", (3 * width, width)
    yield "self_attn.o_proj", (width, width)
    yield "mlp.gate_up_proj", (2 * inner, width)
    yield "mlp.down_proj", (width, inner)


def _llama_layer(config: Config, _layer: int) -> Tensors:
    width, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    yield "self_attn.q_proj", (queries, width)
    yield "self_attn.k_proj", (keys, width)
    yield "self_attn.v_proj", (keys, width)
    yield "self_attn.o_proj", (width, queries)
    yield from _gated_mlp("mlp", width, config["intermediate_size"])


def _tensors(config: Config) -> Tensors:
    families = {"deepseek_v2": _deepseek_layer, "phi3": _phi_layer, "llama": _llama_layer}
    family_layer = families[config["model_type"]]
    width = config["hidden_size"]
    yield "model.embed_tokens", (config["vocab_size"], width)
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}"
        yield f"{prefix}.input_layernorm", (width,)
        yield f"{prefix}.post_attention_layernorm", (width,)
        for name, shape in family_layer(config, layer):
            yield f"{prefix}.{name}", shape
    yield "model.norm", (width,)
    yield "lm_head", (config["vocab_size"], width)


def _write_header(file: BinaryIO, config: Config) -> None:
    header, offset = {}, 0
    for name, shape in _tensors(config):
        end = offset + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)


def _random_values(generator: random.Random, high_byte: int) -> memoryview:
    values = bytearray(generator.randbytes(2 * 4 * _CHUNK_VALUES))
    values[1::2] = values[1::2].translate(bytes(byte & 0x80 | high_byte for byte in range(256)))
    return memoryview(values).cast("H")


def _write_values(file: BinaryIO, config: Config) -> None:
    """Each chunk comes from a random place in one pool, so that the disk sets the pace."""
    generator = random.Random(0)
    large, small = (_random_values(generator, high) for high in (_NEAR_ONE, _NEAR_TWO_HUNDREDTHS))
    for name, shape in _tensors(config):
        count = math.prod(shape)
        if len(shape) == 1:
            file.write(_ONE * count)
            continue
        # Large embeddings keep tokens unlike each other, so that they spread over the experts.
        pool = large if "embed" in name else small
        for start in range(0, count, _CHUNK_VALUES):
            place = generator.randrange(len(pool) - _CHUNK_VALUES)
            file.write(pool[place : place + min(_CHUNK_VALUES, count - start)])


def _write_byte_tokenizer(path: Path) -> None:
    alphabet = [*range(33, 127), *range(161, 173), *range(174, 324)]
    vocab = {chr(letter): rank for rank, letter in enumerate(alphabet)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    path.write_text(
        json.dumps({"pre_tokenizer": byte_level, "decoder": byte_level, "model": model})
    )


def write(config: Config, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    _write_byte_tokenizer(folder / "tokenizer.json")
    with open(folder / "model.safetensors", "wb") as file:
        _write_header(file, config)
        _write_values(file, config)
