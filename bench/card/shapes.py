"""The shapes of the models and of the work, for a card and as toys for the emulator."""

from dataclasses import dataclass, replace

import model_shapes
from model_shapes import Config

_COMMON: Config = {
    "hidden_act": "silu",
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 8192,
    "rope_theta": 500000.0,
}

LLAMA_8B: Config = {
    **_COMMON,
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 14336,
}

GPT_OSS_20B: Config = {
    **_COMMON,
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "num_hidden_layers": 24,
    "vocab_size": 201088,
    "hidden_size": 2880,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "attention_bias": True,
    "sliding_window": 128,
    "intermediate_size": 2880,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "swiglu_limit": 7.0,
    "rope_scaling": {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 4096},
    "quantization_config": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    },
}

_FP8: Config = {
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}

# In FP8, as it is published: BF16 would take a quarter of the time allowed just to load.
QWEN3_30B_A3B: Config = {
    **model_shapes.QWEN3_30B_A3B,
    **_COMMON,
    "num_hidden_layers": 48,
    "vocab_size": 151936,
    "quantization_config": {
        **_FP8,
        "modules_to_not_convert": ["lm_head", *(f"model.layers.{n}.mlp.gate" for n in range(48))],
    },
}

QWEN3_5_35B_A3B: Config = {
    **model_shapes.QWEN3_5_35B_A3B,
    **_COMMON,
    "num_hidden_layers": 40,
    "layer_types": model_shapes.QWEN3_5_35B_A3B["layer_types"] * 10,
    "vocab_size": 248320,
    "quantization_config": {
        **_FP8,
        "modules_to_not_convert": ["lm_head", "in_proj_a", "in_proj_b", "shared_expert_gate"],
    },
}

GEMMA4_26B_A4B: Config = {
    **model_shapes.GEMMA_4_26B_A4B,
    "max_position_embeddings": 8192,
    "num_hidden_layers": 30,
    "layer_types": model_shapes.GEMMA_4_26B_A4B["layer_types"] * 5,
    "vocab_size": 262144,
    "quantization_config": {**_FP8, "modules_to_not_convert": ["lm_head"]},
}

BERT_LARGE: Config = {
    "architectures": ["BertModel"],
    "model_type": "bert",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 24,
    "vocab_size": 30522,
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "intermediate_size": 4096,
    "type_vocab_size": 2,
    "max_position_embeddings": 4096,
}

QWEN3_VL_TOWER: Config = {
    "depth": 27,
    "hidden_size": 1152,
    "num_heads": 16,
    "intermediate_size": 4304,
    "patch_size": 16,
    "deepstack_visual_indexes": [8, 16, 24],
}


def last_layers(config: Config, count: int) -> Config:
    kinds = {"layer_types": config["layer_types"][-count:]} if "layer_types" in config else {}
    return {**config, **kinds, "num_hidden_layers": count}


_TOY: Config = {
    "vocab_size": 256,
    "hidden_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "num_experts": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "shared_expert_intermediate_size": 128,
    "global_head_dim": 64,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 64,
    "depth": 2,
    "num_heads": 4,
    "deepstack_visual_indexes": [0],
}


@dataclass(frozen=True)
class Sizes:
    prefill: int = 2048
    decode: int = 128
    streams: int = 256
    context: int = 512  # of each of those streams
    neighbours: int = 64  # of a request whose bits must not change
    chunk: int = 200  # the tokens in a step, for that request
    image_side: int = 1024
    is_toy: bool = False

    def shape(self, config: Config) -> Config:
        if not self.is_toy:
            return config
        return {key: _TOY.get(key, old) for key, old in last_layers(config, 2).items()}


TOY = replace(
    Sizes(),
    prefill=32,
    decode=8,
    streams=3,
    context=40,
    neighbours=3,
    chunk=16,
    image_side=64,
    is_toy=True,
)
