"""The quantised test checkpoints: a float model and a `quantization_config` for each."""

from tiny import MIXTRAL, PHI3, QWEN3_MOE, V3
from tiny_newer import NEWER

# Widths that groups divide. Other names are those of tiny.VARIANTS, whose widths nothing divides.
NARROW = {"hidden_size": 96, "intermediate_size": 160, "head_dim": 16}
DENSE = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_attention_heads": 4,
    "head_dim": 32,
}
LATENT = {
    **NARROW,
    **V3,
    "num_hidden_layers": 2,
    "kv_lora_rank": 64,
    "q_lora_rank": 96,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "moe_intermediate_size": 64,
    "n_routed_experts": 8,
}
DELTA = {
    **NARROW,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_value_head_dim": 16,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
}
GEMMA4 = {**NARROW, "global_head_dim": 32}
MODELS = {
    "dense": DENSE,
    "biased": {**NARROW, "model_type": "llama", "attention_bias": True, "mlp_bias": True},
    "one-layer": {**DENSE, "num_hidden_layers": 1, "attention_bias": True, "mlp_bias": True},
    "forties": {
        "model_type": "qwen2",
        "hidden_size": 120,
        "intermediate_size": 200,
        "head_dim": 20,
        "_dtype": "float16",
    },
    "phi3": {**PHI3, "intermediate_size": 160, "num_key_value_heads": 1},
    "moe": {**NARROW, **QWEN3_MOE, "moe_intermediate_size": 64, "num_experts": 5},
    "moe-one-layer": {**NARROW, **QWEN3_MOE, "num_hidden_layers": 1, "num_experts": 5},
    "mixtral": {**NARROW, **MIXTRAL},
    "deepseek": LATENT,
    # As in DeepSeek-V3, where a head's keys and its values are each one row of blocks.
    "deepseek-aligned": {**LATENT, "qk_nope_head_dim": 32, "v_head_dim": 32},
    "gpt_oss": {
        **NARROW,
        "model_type": "gpt_oss",
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "sliding_window": 40,
    },
    "qwen3_5_moe": {**NEWER["qwen3_5_moe"], **DELTA},
    # A key head's run of rows is no multiple of the eight that share a word.
    "qwen3_next": {
        **NEWER["qwen3_next"],
        **DELTA,
        "linear_key_head_dim": 12,
        "mlp_only_layers": [],
    },
    "gemma4": {**NEWER["gemma4"], **GEMMA4, "hidden_size_per_layer_input": 48},
    "gemma4-moe": {**NEWER["gemma4-moe"], **GEMMA4, "moe_intermediate_size": 32},
    "llama4": {**NEWER["llama4"], **NARROW, "intermediate_size": 32, "intermediate_size_mlp": 64},
    "glm4_moe": {**NEWER["glm4_moe"], **NARROW, "moe_intermediate_size": 32},
}


def fp8(block=None, activations="dynamic", **more):
    config = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": activations}
    return {**config, "weight_block_size": block, **more}


def fbgemm(**more):
    return {"quant_method": "fbgemm_fp8", "activation_scale_ub": 3.0, **more}


def awq(group=32, **more):
    config = {"quant_method": "awq", "bits": 4, "zero_point": True, "version": "gemm"}
    return {**config, "group_size": group, **more}


def gptq(bits=4, group=32, sym=False, desc_act=False, **more):
    config = {"quant_method": "gptq", "bits": bits, "group_size": group}
    return {**config, "sym": sym, "desc_act": desc_act, **more}


def modelopt(algorithm, *ignore):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head", *ignore]}


def modelopt_file(algorithm, *excluded, **more):
    settings = {"quant_algo": algorithm, "exclude_modules": ["lm_head", *excluded], **more}
    return {"quant_method": "modelopt", "quantization": settings, "_file": "hf_quant_config.json"}


def mixed(*groups, **more):
    return {"quant_method": "compressed-tensors", "_groups": groups, **more}


def preset(name, weights=None, inputs=None, **more):
    return mixed({"preset": name, "weights": weights, "inputs": inputs}, **more)


BY_TENSOR = {"strategy": "tensor"}
BY_CHANNEL = {"strategy": "channel", "group_size": None}
BY_32 = {"group_size": 32}
STATIC = {"strategy": "tensor", "dynamic": False}
ASYMMETRIC = {"symmetric": False}
OLD_AWQ = {"quant_method": "awq", "w_bit": 4, "q_group_size": 64, "zero_point": True}
QWEN_LAYER = "model.language_model.layers.0."
MIXTURE = {
    f"{QWEN_LAYER}linear_attn.in_proj_qkv": {"quant_algo": "FP8"},
    f"{QWEN_LAYER}linear_attn.out_proj": {"quant_algo": "FP8"},
    f"{QWEN_LAYER}mlp.experts": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
    f"{QWEN_LAYER}mlp.shared_expert.up_proj": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
}
GPT_OSS_FLOATS = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]

CASES = {
    "fp8-tensor": ("llama", fp8(ignored_layers=["lm_head", "model.layers.1.self_attn.k_proj"])),
    "fp8-tensor-static": ("one-layer", fp8(None, "static", _scalar_shape=(1,))),
    "fp8-tensor-transformers": (
        "one-layer",
        fp8(None, "static", _scale="weight_scale_inv", _input_scale="activation_scale"),
    ),
    "fp8-tensor-dynamic": ("one-layer", fp8()),
    "fp8-block": ("one-layer", fp8([128, 128])),
    "fp8-block-ragged": ("llama", fp8([128, 128])),
    "fp8-block-oblong": ("llama", fp8([24, 64])),
    "fp8-ue8m0": ("one-layer", fp8([32, 128], scale_fmt="ue8m0")),
    "fp8-ue8m0-bytes": ("llama", fp8([16, 32], scale_fmt="ue8m0", _byte_scales=True)),
    "fp8-phi3": ("phi3", fp8([128, 128])),
    "fp8-moe": ("moe-one-layer", fp8([32, 32])),
    "fp8-moe-fused": ("qwen3_moe-fused", fp8([16, 32])),
    "fp8-deepseek": ("deepseek-aligned", fp8([32, 32])),
    "fp8-deepseek-ragged": ("deepseek_v3", fp8([48, 32])),
    "fp8-deepseek-lite": ("deepseek_v2-lite", fp8()),
    "fbgemm": ("one-layer", fbgemm()),
    "fbgemm-ragged": ("llama", fbgemm(modules_to_not_convert=["model.layers.0.mlp.up_proj"])),
    "awq": ("dense", awq(128)),
    "awq-biased-skipping": ("biased", awq(modules_to_not_convert=["k_proj", "layers.1.mlp"])),
    "awq-group-40": ("forties", awq(40, version="GEMM")),
    "awq-group-8": ("forties", awq(8)),
    "awq-whole-rows": ("forties", awq(-1)),
    "awq-own-file": ("dense", {**OLD_AWQ, "version": "GEMM", "_file": "quant_config.json"}),
    "awq-phi3": ("phi3", awq()),
    "awq-mixtral": ("mixtral", awq(modules_to_not_convert=["gate"])),
    "awq-deepseek": ("deepseek", awq()),
    "gptq4-sym": ("dense", gptq(4, 128, sym=True, _zero_biases=True)),
    "gptq4": ("biased", gptq(_no_g_idx=True)),
    "gptq4-v2": ("forties", gptq(4, 40, checkpoint_format="gptq_v2")),
    "gptq4-v2-sym": ("biased", gptq(4, -1, sym=True, format="gptq_v2")),
    "gptq4-ordered": ("dense", gptq(4, 64, desc_act=True)),
    "gptq4-ordered-ragged": ("forties", gptq(4, 64, desc_act=True)),
    "gptq4-own-file": ("biased", gptq(sym=True, _file="quantize_config.json")),
    "gptq8": ("biased", gptq(8)),
    "gptq8-sym": ("forties", gptq(8, -1, sym=True)),
    "gptq8-v2-ordered": ("biased", gptq(8, desc_act=True, checkpoint_format="gptq_v2")),
    "gptq-dynamic": (
        "biased",
        gptq(dynamic={r"-:.*\.0\..*v_proj": {}, r"+:.*(up|v)_proj": {"bits": 8, "group_size": 16}}),
    ),
    "gptq-some-modules": (
        "biased",
        gptq(modules_in_block_to_quantize=[["self_attn.o_proj"], ["mlp.up_proj", "mlp.gate_proj"]]),
    ),
    "gptq-phi3": ("phi3", gptq(desc_act=True)),
    "gptq-moe": ("moe", gptq(desc_act=True)),
    "gptq-deepseek": ("deepseek", gptq(desc_act=True)),
    "w8a8": ("one-layer", preset("W8A8")),
    "w8a8-asymmetric": ("one-layer", preset("W8A8", None, ASYMMETRIC)),
    "w8a8-tensor-static": ("one-layer", preset("W8A8", BY_TENSOR, STATIC)),
    "w8a8-static-asymmetric": ("one-layer", preset("W8A8", None, STATIC | ASYMMETRIC)),
    "w8a8-ragged": ("llama", preset("W8A8", BY_TENSOR, ASYMMETRIC, ignore=[])),
    "w8a8-phi3": ("phi3", preset("W8A8")),
    "w8a8-moe": ("moe-one-layer", preset("W8A8")),
    "w8a8-deepseek": ("deepseek_v3", preset("W8A8")),
    "ct-fp8-static": ("one-layer", preset("FP8")),
    "ct-fp8-channel": ("one-layer", preset("FP8_DYNAMIC")),
    "ct-fp8-block": ("one-layer", preset("FP8_BLOCK")),
    "ct-fp8-naive": ("llama", preset("FP8", BY_CHANNEL, format="naive-quantized")),
    "ct-fp8-deepseek": ("deepseek", preset("FP8_BLOCK", {"block_structure": [64, 32]}, BY_32)),
    "w4a16": ("dense", preset("W4A16", {"actorder": "weight"})),
    "w4a16-asymmetric": ("biased", preset("W4A16_ASYM", BY_32)),
    "w4a16-unpacked-zeros": ("biased", preset("W4A16_ASYM", BY_32, _unpacked_zeros=True)),
    "w4a16-channel-ragged": ("llama", preset("W4A16_ASYM", BY_CHANNEL)),
    "w4a16-ordered": ("biased", preset("W4A16_ASYM", BY_32, _scattered=True)),
    "w4a16-deepseek": ("deepseek", preset("W4A16", BY_32)),
    "w8a16": ("llama", preset("W8A16", BY_CHANNEL)),
    "w8a16-asymmetric": ("forties", preset("W8A16", {"group_size": 40, **ASYMMETRIC})),
    "ct-mxfp4": ("one-layer", preset("MXFP4")),
    "ct-mxfp4-moe": ("moe", preset("MXFP4A16")),
    "nvfp4": ("one-layer", preset("NVFP4")),
    "nvfp4-phi3": ("phi3", preset("NVFP4A16")),
    "nvfp4-deepseek": ("deepseek", preset("NVFP4A16")),
    "modelopt-fp8": ("one-layer", modelopt_file("FP8", kv_cache_quant_algo="FP8")),
    "modelopt-fp8-channel": ("one-layer", modelopt("FP8_PER_CHANNEL_PER_TOKEN")),
    "modelopt-fp8-block": ("one-layer", modelopt_file("fp8_pb_wo")),
    "modelopt-fp8-phi3": ("phi3", modelopt("FP8", "*.1.mlp.down_proj")),
    "modelopt-nvfp4": ("one-layer", modelopt_file("NVFP4", group_size=16)),
    "modelopt-nvfp4-moe": ("moe", modelopt("W4A16_NVFP4", "model.layers.*.mlp.gate")),
    "modelopt-nvfp4-deepseek": ("deepseek", modelopt("NVFP4", "model.layers.?.self_attn*")),
    # Names beat patterns, which beat classes; the parts of q, k, v and of gate, up all differ.
    "ct-mixed": (
        "biased",
        mixed(
            {"preset": "FP8_DYNAMIC"},
            {"preset": "W4A16", "weights": BY_32, "targets": ["re:.*[qk]_proj", "re:.*mlp.gate"]},
            {"preset": "W8A8", "targets": ["model.layers.0.self_attn.k_proj", "lm_head"]},
            {"preset": "NVFP4A16", "targets": [r"re:model\.layers\.1\.mlp\.(up|down)"]},
            ignore=["model.layers.1.self_attn.q_proj", r"re:.*0\.mlp\.down_proj$", "re:o_proj"],
            _as_given=True,
        ),
    ),
    "ct-mixed-experts": (
        "moe",
        mixed(
            {"preset": "W4A16", "weights": BY_32, "targets": [r"re:.*experts\.[01]\."]},
            {"preset": "FP8_DYNAMIC", "targets": [r"re:.*experts\.[23]\.(up|down)"]},
        ),
    ),
    "ct-embedding": (
        "biased",
        mixed({"preset": "W8A16", "weights": BY_32, "targets": ["Embedding", "Linear"]}, ignore=[]),
    ),
    "mxfp4": (
        "gpt_oss",
        {"quant_method": "mxfp4", "modules_to_not_convert": [*GPT_OSS_FLOATS, "lm_head"]},
    ),
    "mxfp4-phi3": ("phi3", preset("MXFP4A16")),
    "mxfp4-deepseek": ("deepseek", preset("MXFP4A16")),
    # Only gpt-oss's attention has modules that these formats can store.
    "fp8-gpt_oss": ("gpt_oss", fp8([32, 32], modules_to_not_convert=["experts"])),
    "awq-gpt_oss": ("gpt_oss", awq()),
    "w8a8-gpt_oss": ("gpt_oss", preset("W8A8")),
    # The newer families, in the forms that they are published in.
    "fp8-qwen3_5": ("qwen3_5", fp8([32, 32])),
    "awq-qwen3_5": ("qwen3_5_moe", awq(modules_to_not_convert=["visual", "shared_expert"])),
    "modelopt-mixed-qwen3_5": (
        "qwen3_5_moe",
        modelopt_file("MIXED_PRECISION", "mtp*", quantized_layers=MIXTURE),
    ),
    "gptq-qwen3_next": ("qwen3_next", gptq(desc_act=True)),
    "w4a16-gemma4": (
        "gemma4",
        mixed(
            {"preset": "W4A16", "weights": BY_32, "targets": ["Linear", "re:.*embed_tokens_per"]}
        ),
    ),
    "modelopt-nvfp4-gemma4": (
        "gemma4-moe",
        modelopt("W4A16_NVFP4", "*.0.mlp*") | {"_unstacked": "out, in"},
    ),
    "fp8-llama4": ("llama4", fp8([32, 32])),
    "ct-fp8-llama4": (
        "llama4",
        preset("FP8_DYNAMIC", ignore=["language_model.lm_head"], _unstacked="in, out"),
    ),
    "modelopt-fp8-llama4": ("llama4", modelopt("FP8")),
    "modelopt-nvfp4-llama4": (
        "llama4",
        modelopt("NVFP4", "language_model.model.layers.0.self_attn*"),
    ),
    "awq-glm4_moe": ("glm4_moe", awq()),
    "fp8-deepseek_v32": ("deepseek_v32", fp8([32, 32], modules_to_not_convert=["weights_proj"])),
    "fp8-minimax_m2": ("minimax_m2", fp8([32, 32], fmt="float8_e4m3fn")),
    "smol-fp8": ("smol", fp8([128, 128])),
    "smol-w4a16": ("smol", preset("W4A16_ASYM", {"group_size": 64})),
}
SMOL = [case for case, (model, _) in CASES.items() if model == "smol"]
TINY = [case for case in CASES if case not in SMOL]
DEEPSEEK = [case for case in CASES if "deepseek" in case]
# One for each class of matrix and way to scale it.
CLASSES = ["fp8-block-oblong", "gptq8", "w8a8-ragged", "gptq4-ordered", "mxfp4", "nvfp4"]
