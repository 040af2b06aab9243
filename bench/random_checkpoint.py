"""Writes a checkpoint with a published model's shape and seeded random BF16 weights."""

import json
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from model_shapes import Config

Tensors = Iterator[tuple[str, tuple[int, ...]]]

# The high bytes of BF16 values. Random bits fill the sign and the low byte.
_NEAR_ONE, _NEAR_TWO_HUNDREDTHS = 0x3F, 0x3C
_ONE = b"\x80\x3f"
_CHUNK_VALUES = 1 << 20
# The ends of the names that get no ".weight".
_BARE = ("A_log", "dt_bias", "scale", "layer_scalar", "experts.gate_up_proj", "experts.down_proj")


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


def _attention(config: Config, gated: bool = False, values: bool = True) -> Tensors:
    width, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    yield "self_attn.q_proj", ((1 + gated) * queries, width)
    yield "self_attn.k_proj", (keys, width)
    if values:
        yield "self_attn.v_proj", (keys, width)
    yield "self_attn.o_proj", (width, queries)
    if config["model_type"] != "llama":
        yield from ((f"self_attn.{name}", (head,)) for name in ("q_norm", "k_norm"))


def _stacked_experts(prefix: str, config: Config) -> Tensors:
    experts, inner = config["num_experts"], config["moe_intermediate_size"]
    yield f"{prefix}.gate_up_proj", (experts, 2 * inner, config["hidden_size"])
    yield f"{prefix}.down_proj", (experts, config["hidden_size"], inner)


def _llama_layer(config: Config, _layer: int) -> Tensors:
    yield from _attention(config)
    yield from _gated_mlp("mlp", config["hidden_size"], config["intermediate_size"])


def _qwen3_layer(config: Config, _layer: int) -> Tensors:
    width = config["hidden_size"]
    yield from _attention(config)
    yield "mlp.gate", (config["num_experts"], width)
    for expert in range(config["num_experts"]):
        yield from _gated_mlp(f"mlp.experts.{expert}", width, config["moe_intermediate_size"])


def _delta_net(config: Config) -> Tensors:
    width, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    for name, rows in {"qkv": channels, "z": values, "a": heads, "b": heads}.items():
        yield f"linear_attn.in_proj_{name}", (rows, width)
    yield "linear_attn.conv1d", (channels, 1, config["linear_conv_kernel_dim"])
    yield "linear_attn.A_log", (heads,)
    yield "linear_attn.dt_bias", (heads,)
    yield "linear_attn.norm", (config["linear_value_head_dim"],)
    yield "linear_attn.out_proj", (width, values)


def _qwen3_5_layer(config: Config, layer: int) -> Tensors:
    width = config["hidden_size"]
    is_full = config["layer_types"][layer] == "full_attention"
    yield from _attention(config, gated=True) if is_full else _delta_net(config)
    yield "mlp.gate", (config["num_experts"], width)
    yield "mlp.shared_expert_gate", (1, width)
    yield from _gated_mlp("mlp.shared_expert", width, config["shared_expert_intermediate_size"])
    yield from _stacked_experts("mlp.experts", config)


def _gemma4_layer(config: Config, layer: int) -> Tensors:
    width = config["hidden_size"]
    if config["layer_types"][layer] == "full_attention":
        heads, head = config["num_global_key_value_heads"], config["global_head_dim"]
        yield from _attention(
            config | {"num_key_value_heads": heads, "head_dim": head}, values=False
        )
    else:
        yield from _attention(config)
    for place, ending in [("pre", ""), ("pre", "_2"), ("post", ""), ("post", "_1"), ("post", "_2")]:
        yield f"{place}_feedforward_layernorm{ending}", (width,)
    yield from _gated_mlp("mlp", width, config["intermediate_size"])
    yield "router.proj", (config["num_experts"], width)
    yield "router.scale", (width,)
    yield "router.per_expert_scale", (config["num_experts"],)
    yield from _stacked_experts("experts", config)
    yield "layer_scalar", (1,)


_LAYERS = {
    "deepseek_v2": _deepseek_layer,
    "phi3": _phi_layer,
    "llama": _llama_layer,
    "qwen3_moe": _qwen3_layer,
    "qwen3_5_moe_text": _qwen3_5_layer,
    "gemma4_text": _gemma4_layer,
}


def _tensors(config: Config) -> Tensors:
    family_layer = _LAYERS[config["model_type"]]
    width = config["hidden_size"]
    yield "model.embed_tokens", (config["vocab_size"], width)
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}"
        yield f"{prefix}.input_layernorm", (width,)
        yield f"{prefix}.post_attention_layernorm", (width,)
        for name, shape in family_layer(config, layer):
            yield f"{prefix}.{name}", shape
    yield "model.norm", (width,)
    if not config.get("tie_word_embeddings"):
        yield "lm_head", (config["vocab_size"], width)


def _write_header(file: BinaryIO, tensors: Tensors) -> None:
    header, offset = {}, 0
    for name, shape in tensors:
        end = offset + 2 * math.prod(shape)
        key = name if name.endswith(_BARE) else f"{name}.weight"
        header[key] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)


def _random_values(generator: random.Random, high_byte: int) -> memoryview:
    values = bytearray(generator.randbytes(2 * 4 * _CHUNK_VALUES))
    values[1::2] = values[1::2].translate(bytes(byte & 0x80 | high_byte for byte in range(256)))
    return memoryview(values).cast("H")


def _write_values(file: BinaryIO, tensors: Tensors, seed: int = 0) -> None:
    """Each chunk comes from a random place in one pool, so that the disk sets the pace."""
    generator = random.Random(seed)
    large, small = (_random_values(generator, high) for high in (_NEAR_ONE, _NEAR_TWO_HUNDREDTHS))
    for name, shape in tensors:
        count = math.prod(shape)
        if len(shape) == 1:
            file.write(_ONE * count)
            continue
        # Large embeddings keep tokens unlike each other, so that they spread over the experts.
        pool = large if "embed" in name else small
        for start in range(0, count, _CHUNK_VALUES):
            place = generator.randrange(len(pool) - _CHUNK_VALUES)
            file.write(pool[place : place + min(_CHUNK_VALUES, count - start)])


def write_byte_tokenizer(path: Path, size: int, *specials: str) -> None:
    """The special tokens follow the `size` others."""
    alphabet = [*range(33, 127), *range(161, 173), *range(174, 324)]
    vocab = {chr(letter): rank for rank, letter in enumerate(alphabet)}
    # llama.cpp's converter cuts some embeddings down to the tokenizer's size.
    vocab |= {f"<{rank}>": rank for rank in range(len(vocab), size)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    added = [{"id": n, "content": text, "special": True} for n, text in enumerate(specials, size)]
    parts = {
        "added_tokens": added,
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": model,
    }
    path.write_text(json.dumps(parts))


def write(config: Config, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    write_byte_tokenizer(folder / "tokenizer.json", config["vocab_size"])
    with open(folder / "model.safetensors", "wb") as file:
        _write_header(file, _tensors(config))
        _write_values(file, _tensors(config))


def _adapter_tensors(config: Config, rank: int) -> Tensors:
    for name, shape in _tensors(config):
        if name.endswith("_proj") and len(shape) == 2:
            yield f"base_model.model.{name}.lora_A", (rank, shape[1])
            yield f"base_model.model.{name}.lora_B", (shape[0], rank)


def write_adapter(config: Config, rank: int, seed: int, folder: Path) -> None:
    """A LoRA adapter for all linears of such a checkpoint's layers."""
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": rank}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    with open(folder / "adapter_model.safetensors", "wb") as file:
        _write_header(file, _adapter_tensors(config, rank))
        _write_values(file, _adapter_tensors(config, rank), seed)
