"""The tiny checkpoints of newer families and of multimodal models, as changes to tiny.BASE.

`_wrapper` has the settings of the multimodal model that the text model is saved in.
"""

EXPERTS = {"moe_intermediate_size": 43, "num_experts_per_tok": 3}
ROPE = {"rope_type": "default", "rope_theta": 5000.0}
YARN = {**ROPE, "rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 64}
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2}
QWEN_TOWER |= {"out_hidden_size": 90, "num_position_embeddings": 4, "deepstack_visual_indexes": []}


def inside(model_type, tower=TOWER, **more):
    return {"_wrapper": {"model_type": model_type, "vision_config": tower, **more}}


DELTA = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "head_dim": 24,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 12,
    "linear_key_head_dim": 14,
    "linear_value_head_dim": 10,
    "rope_parameters": {**ROPE, "partial_rotary_factor": 0.25, "mrope_section": [1, 1, 1]},
}
GATED_EXPERTS = {**EXPERTS, "num_experts": 7, "shared_expert_intermediate_size": 51}
GEMMA3 = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "sliding_window": 45,
    "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 15,
}
GEMMA4 = {
    "model_type": "gemma4_text",
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 45,
    "global_head_dim": 40,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
    # Its scores have no other scale, and a softmax that sharp would magnify every rounding.
    "_gains": {"q_norm.weight": 0.3},
}
ONE_FOR_BOTH = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GLM = {**EXPERTS, "num_hidden_layers": 3, "n_routed_experts": 12, "routed_scaling_factor": 1.8}
HEADS = {
    "num_key_value_heads": 6,
    "head_dim": None,
    "kv_lora_rank": 52,
    "q_lora_rank": 37,
    "qk_nope_head_dim": 18,
    "qk_rope_head_dim": 14,
    "v_head_dim": 27,
}
LATENT = {**GLM, **HEADS, "first_k_dense_replace": 1}
# With fewer heads some keys score exactly 0, and transformers has no rule for ties.
SPARSE = {**LATENT, "index_topk": 41, "index_n_heads": 18, "index_head_dim": 20}
LLAMA4 = {
    "model_type": "llama4_text",
    "num_hidden_layers": 4,
    "no_rope_layer_interval": 2,
    "attention_chunk_size": 45,
    "floor_scale": 20,
    "attn_scale": 0.4,
    "intermediate_size": 43,
    "intermediate_size_mlp": 173,
    "num_local_experts": 5,
    "num_experts_per_tok": 1,
    "moe_layers": [0, 3],
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.15,
    "logits_scaling": 0.7,
    "head_dim": None,
    "hidden_size": 84,
}
GRANITE_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 43}
HYBRID = {
    **GRANITE,
    "model_type": "granitemoehybrid",
    "layer_types": ["attention"] * 2,
    "shared_intermediate_size": 77,
    "mamba_n_heads": 4,
}
QWEN3_VL = {"rope_parameters": {**ROPE, "mrope_section": [5, 3, 3], "mrope_interleaved": True}}

NEWER = {
    "qwen3_5": {**DELTA, "model_type": "qwen3_5_text", **inside("qwen3_5", QWEN_TOWER)},
    "qwen3_5_moe": {
        **DELTA,
        **GATED_EXPERTS,
        "model_type": "qwen3_5_moe_text",
        **inside("qwen3_5_moe", QWEN_TOWER),
    },
    "qwen3_next": {
        **DELTA,
        **GATED_EXPERTS,
        "model_type": "qwen3_next",
        "layer_types": ["linear_attention", "full_attention", *["linear_attention"] * 2],
        "attention_bias": True,
        "linear_conv_kernel_dim": 3,
        "mlp_only_layers": [2],
        "norm_topk_prob": False,
        "rope_parameters": {**ROPE, "partial_rotary_factor": 0.5},
    },
    "gemma": {"model_type": "gemma"},
    "gemma3": {
        **GEMMA3,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 5000.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
        },
        **inside("gemma3", mm_tokens_per_image=4),
    },
    "gemma4": {
        **GEMMA4,
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 19,
        "vocab_size_per_layer_input": 301,
    },
    "gemma4-moe": {
        **GEMMA4,
        **ONE_FOR_BOTH,
        "enable_moe_block": True,
        "num_experts": 7,
        "top_k_experts": 3,
        "moe_intermediate_size": 43,
        **inside("gemma4", None),
    },
    "gemma4_unified": {
        **GEMMA4,
        **ONE_FOR_BOTH,
        "model_type": "gemma4_unified_text",
        "num_kv_shared_layers": 2,
        "attention_bias": True,
    },
    "glm4_moe": {
        **GLM,
        "model_type": "glm4_moe",
        "head_dim": 24,
        "attention_bias": True,
        "use_qk_norm": True,
    },
    "glm4_moe_lite": {**LATENT, "model_type": "glm4_moe_lite"},
    "deepseek_v32": {
        **SPARSE,
        "model_type": "deepseek_v32",
        "n_group": 4,
        "topk_group": 2,
        "rope_parameters": {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "glm_moe_dsa": {
        **SPARSE,
        "model_type": "glm_moe_dsa",
        "num_hidden_layers": 4,
        "indexer_types": ["full", "shared"] * 2,
        "mlp_layer_types": ["sparse", "dense", "dense", "sparse"],
    },
    "llama4": {
        **LLAMA4,
        **inside(
            "llama4",
            {
                **TOWER,
                "vision_output_dim": 16,
                "projector_input_dim": 16,
                "projector_output_dim": 16,
            },
        ),
    },
    "minimax_m2": {
        "model_type": "minimax_m2",
        "head_dim": 24,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "intermediate_size": 43,
        "rope_parameters": {**ROPE, "partial_rotary_factor": 0.5},
    },
    "minicpm3": {
        **HEADS,
        "model_type": "minicpm3",
        "scale_emb": 3,
        "dim_model_base": 60,
        "rope_parameters": {
            **ROPE,
            "rope_type": "longrope",
            "original_max_position_embeddings": 100,
            "short_factor": [1 + i / 10 for i in range(7)],
            "long_factor": [1.5 + i for i in range(7)],
        },
    },
    "granite": {**GRANITE, "model_type": "granite", "attention_bias": True, "mlp_bias": True},
    "granitemoe": {**GRANITE, **GRANITE_EXPERTS, "model_type": "granitemoe"},
    "granitemoehybrid": {**HYBRID, "num_local_experts": 0, "position_embedding_type": "rope"},
    "granitemoehybrid-fused": {**HYBRID, **GRANITE_EXPERTS, "_fused": True},
    "smollm3": {
        "model_type": "smollm3",
        "num_hidden_layers": 3,
        "no_rope_layer_interval": 2,
        "use_sliding_window": True,
        "sliding_window": 45,
    },
    "mistral3": {
        "model_type": "ministral3",
        "rope_parameters": {
            **YARN,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.4,
        },
        **inside("mistral3", tie_word_embeddings=False),
    },
    "qwen2_5_vl": {
        "model_type": "qwen2_5_vl_text",
        "head_dim": None,
        "hidden_size": 84,
        "rope_parameters": {**ROPE, "mrope_section": [3, 2, 2]},
        **inside("qwen2_5_vl", QWEN_TOWER),
    },
    "qwen3_vl": {
        **QWEN3_VL,
        "model_type": "qwen3_vl_text",
        **inside("qwen3_vl", QWEN_TOWER, tie_word_embeddings=True),
    },
    "qwen3_vl_moe": {
        **QWEN3_VL,
        **EXPERTS,
        "model_type": "qwen3_vl_moe_text",
        "num_experts": 7,
        "moe_intermediate_size": 45,
        **inside("qwen3_vl_moe", QWEN_TOWER),
    },
    "smolvlm": {"model_type": "llama", **inside("smolvlm")},
    "mllama": {
        "model_type": "mllama_text_model",
        "head_dim": None,
        "hidden_size": 84,
        "num_hidden_layers": 3,
        "cross_attention_layers": [1],
        **inside(
            "mllama",
            {
                **TOWER,
                "attention_heads": 2,
                "num_global_layers": 1,
                "intermediate_layers_indices": [0],
                "vision_output_dim": 32,
            },
            tie_word_embeddings=False,
        ),
    },
}
# Between them, every block and every field of one that the older families lack.
NEWER_FAMILIES = [
    "qwen3_5",
    "qwen3_next",
    "gemma4",
    "gemma4-moe",
    "llama4",
    "minimax_m2",
    "deepseek_v32",
    "glm_moe_dsa",
    "granite",
]
