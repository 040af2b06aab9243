"""Tiny GGUF files of every family and type, each beside transformers' answers for the weights that
the `gguf` package makes of it.

That package writes them, with random blocks, since it cannot quantise to most types. A case that
ends in ":cpp:TYPE" goes through llama.cpp's own converter and quantiser instead.
"""

import itertools
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import gguf
import numpy as np
import pytest
import tiny
from parity import log_softmax
from paths import ROOT
from quantized import PROMPT, smol_folder
from tiny import YARN, rope

# Where a block's F16 scales lie.
SCALES_AT = {
    **dict.fromkeys(["Q8_0", "Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS"], (0,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2)),
    **{"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,)},
}
TYPES = [*SCALES_AT, "MXFP4", "F32", "F16", "BF16"]
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "head_dim": 64,
    "_dtype": "float32",
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 256}
LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
GRANITE = {
    "attention_multiplier": 0.09,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.0,
}
DELTA = {
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 64,
    **rope("default", partial_rotary_factor=0.25, mrope_section=[3, 3, 2]),
}
ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 256}
GEMMA4 = {
    "num_hidden_layers": 4,
    "intermediate_size": 256,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 45,
    "global_head_dim": 128,
    "final_logit_softcapping": 3.0,
    "_gains": {"q_norm.weight": 0.2},
}
# Each with its architecture.
FAMILIES = {
    "llama": ("llama", {"num_hidden_layers": 3, **rope("llama3", factor=8.0, **LLAMA3)}),
    "mistral": ("llama", {"sliding_window": None, "head_dim": 128, **rope("linear", factor=2.0)}),
    "mixtral": ("llama", EXPERTS),
    "ministral3": (
        "mistral3",
        rope("yarn", **YARN, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3),
    ),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 128, **rope("yarn", **YARN)}),
    "qwen3_moe": (
        "qwen3moe",
        {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
        | {"norm_topk_prob": True},
    ),
    "qwen3_5_text": ("qwen35", DELTA),
    "qwen3_5_moe_text": (
        "qwen35moe",
        {**DELTA, **ROUTED, "num_experts": 3, "shared_expert_intermediate_size": 256},
    ),
    "glm4_moe": (
        "glm4moe",
        {**ROUTED, "n_routed_experts": 4, "routed_scaling_factor": 2.5, "attention_bias": True}
        | {"use_qk_norm": True, "num_nextn_predict_layers": 0},
    ),
    "minimax_m2": (
        "minimax-m2",
        {**EXPERTS, "rotary_dim": 32, **rope("default", partial_rotary_factor=0.5)},
    ),
    "phi3": (
        "phi3",
        {"head_dim": None, "sliding_window": 47, "original_max_position_embeddings": 200}
        | rope(
            "longrope",
            partial_rotary_factor=0.75,
            original_max_position_embeddings=200,
            short_factor=[1 + i / 50 for i in range(24)],
            long_factor=[1.5 + i / 2 for i in range(24)],
        ),
    ),
    "gemma": ("gemma", {"hidden_act": "gelu_pytorch_tanh"}),
    "gemma3_text": (
        "gemma3",
        {"num_hidden_layers": 6, "intermediate_size": 256, "sliding_window": 40}
        | {
            "query_pre_attn_scalar": 64,
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "rope_theta": 5e4, "factor": 8.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 700.0},
            },
        },
    ),
    "gemma4_text": (
        "gemma4",
        {**GEMMA4, "num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": tiny.VOCAB},
    ),
    "gemma4_moe": (
        "gemma4",
        {**GEMMA4, "model_type": "gemma4_text", "hidden_size_per_layer_input": 0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "enable_moe_block": True}
        | {"num_experts": 3, "top_k_experts": 2, "moe_intermediate_size": 256},
    ),
    "granite": ("granite", {**GRANITE, "attention_bias": True, "mlp_bias": True}),
    "granitemoe": ("granitemoe", GRANITE | EXPERTS),
    "gpt_oss": (
        "gpt-oss",
        {**EXPERTS, "sliding_window": 40}
        | rope("yarn", **YARN, beta_fast=32.0, beta_slow=1.0, truncate=False),
    ),
}
PAIRED = ["llama", "mistral3", "smollm3", "granite", "granitemoe"]
MODELS = {
    f"gguf-{name}": {"model_type": name, **SIZES, **own} for name, (_, own) in FAMILIES.items()
}
# A family's file has all types in turn.
OF_FAMILIES = list(MODELS)
OF_TYPES = [f"gguf-llama:{kind}" for kind in TYPES]
MIXTURES = ["Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
BY_LLAMA_CPP = [
    *(f"gguf-llama:cpp:{kind}" for kind in [*MIXTURES, "IQ4_NL", "IQ4_XS", "F16", "BF16"]),
    *(
        f"{name}:cpp:{kind}"
        for name in MODELS
        for kind in ("F32", "Q4_K_M")
        if name != "gguf-llama"
    ),
    *["gguf-llama:cpp:F32", "gguf-gpt_oss:cpp:MXFP4_MOE"],
]


def llama_cpp(part):
    """Its "source" or its "build", which `bench/run gguf` makes."""
    cache = Path(os.environ.get("DUNLIN_BENCH_CACHE", Path.home() / ".cache/dunlin/bench"))
    ending = {"source": "vendor/llama.cpp", "build": "bin/llama-quantize"}[part]
    found = sorted(cache.glob(f"llama.cpp-*-{part}/{ending}"))
    if not found:
        pytest.skip(f"llama.cpp's {part} is not in {cache}")
    return found[-1]


def with_values_in_turns(name, tensor, config):
    """A delta net's value heads are grouped by key head, and llama.cpp has them in turns."""
    heads, size = config.linear_num_value_heads, config.linear_value_head_dim
    axis = int("out_proj" in name)
    size = size if tensor.shape[axis] > heads else 1
    order = np.arange(heads * size).reshape(config.linear_num_key_heads, -1, size).swapaxes(0, 1)
    before = tensor.shape[axis] - order.size
    return tensor.take([*range(before), *(before + order.ravel())], axis).squeeze()


def converted(state, architecture, config):
    """The tensors as llama.cpp's converter arranges them."""
    kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    heads = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}
    for name, tensor in state.items():
        *_, module, last = name.split(".")
        if name == "lm_head.weight" and config.tie_word_embeddings:
            continue
        if architecture in PAIRED and module in heads:
            halves = tensor.reshape(getattr(config, heads[module]), 2, -1, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if "linear_attn" in name and module != "norm":
            tensor = with_values_in_turns(name, tensor, config)
        layer = f"blk.{name.split('.')[2]}" if ".layers." in name else ""
        if name.endswith(("router.scale", "per_expert_scale")):
            yield f"{layer}.ffn_{'gate_inp' if last == 'scale' else 'down_exps'}.scale", tensor
        elif architecture == "gemma4" and last == "gate_up_proj":
            yield f"{layer}.ffn_gate_up_exps.weight", tensor
        elif module == "experts":
            ending = "bias" if last.endswith("bias") else "weight"
            is_gpt_oss = architecture == "gpt-oss"
            tensor = tensor.swapaxes(1, 2) if is_gpt_oss and ending == "weight" else tensor
            if last.startswith("down"):
                yield f"{layer}.ffn_down_exps.{ending}", tensor
                continue
            gate, up = (tensor[:, ::2], tensor[:, 1::2]) if is_gpt_oss else np.split(tensor, 2, 1)
            yield f"{layer}.ffn_gate_exps.{ending}", gate
            yield f"{layer}.ffn_up_exps.{ending}", up
        elif last == "e_score_correction_bias":
            yield f"{layer}.exp_probs_b.bias", tensor
        elif last == "dt_bias":
            yield f"{layer}.ssm_dt.bias", tensor
        elif module == "shared_expert_gate":
            yield f"{layer}.ffn_gate_inp_shexp.weight", tensor[0]
        elif module in ("gate", "router"):
            yield f"{layer}.ffn_gate_inp.{last}", tensor
        else:
            name += ".weight" * (last in ("sinks", "layer_scalar"))
            yield names.get_name(name, try_suffixes=(".weight", ".bias")), tensor


def shift(architecture, name):
    is_norm = name.endswith("norm.weight") and "ssm" not in name
    return int(architecture in ("gemma", "gemma3", "qwen35", "qwen35moe") and is_norm)


def random_blocks(values, kind, random):
    """Blocks whose weights have about the spread of `values`, and a mean near zero."""
    number = gguf.GGMLQuantizationType[kind]
    if kind not in SCALES_AT:
        return gguf.quantize(np.ascontiguousarray(values), number)
    size, width = gguf.GGML_QUANT_SIZES[number]
    blocks = random.integers(0, 256, (values.size // size, width), np.uint8)

    def weights(*scales):
        for at, scale in zip(SCALES_AT[kind], scales, strict=False):
            column = np.broadcast_to(scale, (len(blocks), 1)).astype(np.float16)
            blocks[:, at : at + 2] = column.view(np.uint8)
        return gguf.dequantize(blocks, number)

    balance = 0
    if len(SCALES_AT[kind]) == 2:
        balance = -weights(1, 0).mean(-1, keepdims=True) / weights(0, 1).mean(-1, keepdims=True)
    scale = values.std() / weights(1, balance).std() * random.uniform(0.5, 1.5, (len(blocks), 1))
    weights(scale, scale * balance)
    return blocks.reshape(*values.shape[:-1], -1)


def metadata(architecture, config):
    """The keys under the architecture's name, and the tensors that stand for RoPE's settings."""
    settings = config.to_dict()
    ropes = settings["rope_parameters"]
    full = ropes.get("full_attention", ropes)
    head_dim = settings.get("head_dim") or config.hidden_size // config.num_attention_heads
    counts = ["num_local_experts", "num_experts", "n_routed_experts"]
    keys = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": settings.get("intermediate_size"),
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": settings["num_key_value_heads"],
        "attention.key_length": head_dim,
        "attention.value_length": head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.sliding_window": settings.get("sliding_window"),
        "attention.scale": settings.get("attention_multiplier"),
        "attention.temperature_scale": full.get("llama_4_scaling_beta"),
        "embedding_scale": settings.get("embedding_multiplier"),
        "residual_scale": settings.get("residual_multiplier"),
        "logit_scale": settings.get("logits_scaling"),
        "expert_count": next((settings[key] for key in counts if settings.get(key)), None),
        "expert_shared_count": settings.get("n_shared_experts"),
        "expert_shared_feed_forward_length": settings.get("shared_expert_intermediate_size"),
        "expert_weights_scale": settings.get("routed_scaling_factor"),
        "expert_weights_norm": settings["norm_topk_prob"] if architecture == "glm4moe" else None,
        "leading_dense_block_count": settings.get("first_k_dense_replace"),
        "expert_used_count": settings.get("num_experts_per_tok"),
        "expert_feed_forward_length": settings.get("moe_intermediate_size"),
        "rope.dimension_count": int(head_dim * full.get("partial_rotary_factor", 1)),
        "rope.freq_base": full["rope_theta"],
        "rope.freq_base_swa": ropes.get("sliding_attention", {}).get("rope_theta"),
    }
    if "linear_num_key_heads" in settings:
        keys |= {
            "ssm.conv_kernel": config.linear_conv_kernel_dim,
            "ssm.state_size": config.linear_key_head_dim,
            "ssm.group_count": config.linear_num_key_heads,
            "ssm.time_step_rank": config.linear_num_value_heads,
            "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
        }
    tensors, original = {}, full.get("original_max_position_embeddings")
    if architecture == "gemma4":
        slides = [kind == "sliding_attention" for kind in config.layer_types]
        shared, wide = config.num_kv_shared_layers, GEMMA4["global_head_dim"]
        widths = [1] * (len(slides) - shared) + [2] * shared
        keys |= {
            "attention.sliding_window_pattern": slides,
            "attention.head_count_kv": [
                1 if config.attention_k_eq_v and not s else 2 for s in slides
            ],
            "attention.shared_kv_layers": shared,
            "attention.key_length_swa": head_dim,
            **dict.fromkeys(["attention.key_length", "attention.value_length"], wide),
            "rope.dimension_count": wide,
            "feed_forward_length": [config.intermediate_size * each for each in widths],
            "embedding_length_per_layer_input": config.hidden_size_per_layer_input,
            "expert_used_count": config.top_k_experts,
            "final_logit_softcapping": config.final_logit_softcapping,
        }
        tensors["rope_freqs.weight"] = [1] * (wide // 8) + [1e30] * (wide * 3 // 8)
    elif full["rope_type"] in ("linear", "yarn"):
        keys["rope.scaling.type"], keys["rope.scaling.factor"] = full["rope_type"], full["factor"]
        keys["rope.scaling.original_context_length"] = original
        keys["rope.scaling.yarn_log_multiplier"] = full.get("mscale_all_dim")
    elif full["rope_type"] == "longrope":
        growth = math.log(config.max_position_embeddings / original) / math.log(original)
        keys["rope.scaling.original_context_length"] = original
        keys["rope.scaling.attn_factor"] = math.sqrt(1 + growth)
        tensors = {f"rope_factors_{key}.weight": full[f"{key}_factor"] for key in ("long", "short")}
    elif full["rope_type"] == "llama3":
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        plain = full["rope_theta"] ** -(np.arange(0, head_dim, 2) / head_dim)
        tensors["rope_freqs.weight"] = plain / ROPE_INIT_FUNCTIONS["llama3"](config)[0].numpy()
    keys = {f"{architecture}.{key}": value for key, value in keys.items() if value is not None}
    return keys, {name: np.array(values, np.float32) for name, values in tensors.items()}


def tokenizer_keys(description, pre="gpt-2"):
    """Of a byte-level tokenizer.json."""
    vocabulary = description["model"]["vocab"]
    added = {
        token["content"]: 3 if token["special"] else 4 for token in description["added_tokens"]
    }
    tokens = sorted(vocabulary, key=vocabulary.get) + [t for t in added if t not in vocabulary]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [added.get(token, 1) for token in tokens],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in description["model"]["merges"]],
    }


def write(path, keys, tensors=(), **splitting):
    """`tensors` has each one's data and type. A key whose value is None is left out."""
    writer = gguf.GGUFWriter(path, keys.get("general.architecture", "llama"), **splitting)
    for key, value in keys.items():
        if key != "general.architecture" and value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (data, kind) in dict(tensors).items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read(path):
    """What `write` takes."""
    reader = gguf.GGUFReader(path)
    keys = {key: f.contents() for key, f in reader.fields.items() if not key.startswith("GGUF.")}
    return keys, {t.name: (np.array(t.data), t.tensor_type.name) for t in reader.tensors}


def write_with_package(model, architecture, kinds, folder):
    keys, factors = metadata(architecture, model.config)
    tiny.write_tokenizer(folder)
    keys |= tokenizer_keys(json.loads((folder / "tokenizer.json").read_text()))
    keys |= {"general.architecture": architecture, "tokenizer.ggml.eos_token_id": 2}
    keys["tokenizer.chat_template"] = tiny.CHAT_TEMPLATE
    tensors = {name: (values, "F32") for name, values in factors.items()}
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    random, kinds, kind = np.random.default_rng(0), itertools.cycle(kinds), None
    for name, values in converted(state, architecture, model.config):
        if values.ndim == 1 or name.endswith("bias") or "gate_inp" in name or "conv1d" in name:
            values = -np.exp(values) if name.endswith("ssm_a") else values
            tensors[name] = (np.ascontiguousarray(values + shift(architecture, name)), "F32")
            continue
        kind = kind if "ffn_up_exps" in name else next(kinds)
        tensors[name] = (random_blocks(values, kind, random), kind)
    write(folder / "model.gguf", keys, tensors)


def write_with_llama_cpp(model, name, kind, folder):
    file, original = folder / "model.gguf", folder / "original"
    if kind != "F32":
        floats = checkpoint(f"{name}:cpp:F32")
        subprocess.run([llama_cpp("build"), floats, file, kind, "1"], check=True)
        return
    converter = [sys.executable, ROOT / "bench/to_gguf.py", llama_cpp("source"), original]
    converter += ["--no-mtp"] * model.config.model_type.startswith("qwen3_5")
    model.save_pretrained(original)
    tiny.write_tokenizer(original)
    subprocess.run([*converter, "--outtype", "f32", "--outfile", file], check=True)


def load_dequantized(model, architecture, path):
    """Finds each stored value's place by converting the places as if they were weights."""
    import torch

    state, stored = model.state_dict(), read(path)[1]
    ends = np.cumsum([tensor.numel() for tensor in state.values()])
    places = {
        name: np.arange(end - tensor.numel(), end).reshape(tensor.shape)
        for (name, tensor), end in zip(state.items(), ends, strict=True)
    }
    values = np.full(ends[-1], np.nan, np.float32)
    for name, where in converted(places, architecture, model.config):
        data, kind = stored[name]
        weights = gguf.dequantize(data, gguf.GGMLQuantizationType[kind])
        weights = np.log(-weights) if name.endswith("ssm_a") else weights
        values[where] = weights.reshape(where.shape) - shift(architecture, name)
    for name, tensor in state.items():
        if name != "lm_head.weight" or not model.config.tie_word_embeddings:
            tensor.copy_(torch.from_numpy(values[places[name]]))


def write_case(case, folder):
    name, *kinds = case.replace(":cpp:", ":").split(":")
    architecture = FAMILIES[name.removeprefix("gguf-")][0]
    with patch.dict(tiny.VARIANTS, MODELS):
        model = tiny.build_model(name)
    if ":cpp:" in case:
        write_with_llama_cpp(model, name, kinds[0], folder)
    else:
        write_with_package(model, architecture, kinds or TYPES, folder)
    # The converter's floats must give the original's answers, however this file reads them.
    if not case.endswith(":cpp:F32"):
        load_dequantized(model, architecture, folder / "model.gguf")
    np.save(folder / "reference.npy", log_softmax(model, PROMPT))


def checkpoint(case="gguf-llama"):
    name = case.replace(":", "-")
    return tiny.cached(name, lambda folder: write_case(case, folder), __file__) / "model.gguf"


def reference(case):
    return np.load(checkpoint(case).with_name("reference.npy"))


def trained(kind):
    """SmolLM2-135M without its tokenizer, in a type that the package can quantise to."""

    def convert(folder):
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(smol_folder(), dtype="float32")
        state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        number = gguf.GGMLQuantizationType[kind]
        tensors = {
            name: (values, "F32") if values.ndim == 1 else (gguf.quantize(values, number), kind)
            for name, values in converted(state, "llama", model.config)
        }
        write(folder / "model.gguf", metadata("llama", model.config)[0], tensors)

    return tiny.cached(f"gguf-trained-{kind}", convert, __file__) / "model.gguf"
