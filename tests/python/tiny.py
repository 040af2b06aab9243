"""Tiny random checkpoints of every family, written by transformers itself.

Sizes are awkward on purpose, and weights are large enough that each one moves the logits.
"""

import fcntl
import hashlib
import json
import shutil
from importlib.metadata import version
from pathlib import Path

from paths import ROOT
from tiny_newer import NEWER

VOCAB = 301
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BASE = {
    "vocab_size": VOCAB,
    "hidden_size": 90,
    "intermediate_size": 173,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 22,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **more}}


YARN = {"factor": 32.0, "original_max_position_embeddings": 64}
PHI3 = {"model_type": "phi3", "hidden_size": 192, "num_attention_heads": 2, "head_dim": None}
EXPERTS = {"moe_intermediate_size": 43, "num_experts_per_tok": 3}
QWEN3_MOE = {"model_type": "qwen3_moe", "num_experts": 7, **EXPERTS}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 5, "num_experts_per_tok": 2}
LATENT = {
    **EXPERTS,
    "num_hidden_layers": 3,
    "num_key_value_heads": 6,
    "head_dim": None,
    "kv_lora_rank": 52,
    "q_lora_rank": 37,
    "qk_nope_head_dim": 18,
    "qk_rope_head_dim": 14,
    "v_head_dim": 27,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
}
V3 = {**LATENT, "model_type": "deepseek_v3", "routed_scaling_factor": 2.5}

# Keys that start with an underscore say how the checkpoint is filled and saved.
VARIANTS = {
    "llama": {"model_type": "llama"},
    "llama-linear-biased-f16": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "hidden_act": "gelu",
        "_dtype": "float16",
        **rope("linear", factor=4.0),
    },
    "llama-llama3-tied-sharded": {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "hidden_act": "gelu_pytorch_tanh",
        "num_key_value_heads": 6,
        "_shard": "100KB",
        "_version4": True,
        **rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    },
    "mistral": {"model_type": "mistral", "sliding_window": 45, "hidden_act": "relu"},
    "qwen2": {
        "model_type": "qwen2",
        "num_hidden_layers": 5,
        "use_sliding_window": True,
        "sliding_window": 70,
        "max_window_layers": 2,
        "_dtype": "float32",
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 64, "_version4": True, **rope("yarn", **YARN)},
    "phi3-window": {**PHI3, "num_key_value_heads": 2, "sliding_window": 47},
    "phi3": {
        **PHI3,
        "num_key_value_heads": 1,
        "tie_word_embeddings": True,
        "original_max_position_embeddings": 100,
        **rope(
            "longrope",
            partial_rotary_factor=0.75,
            original_max_position_embeddings=100,
            short_factor=[1 + i / 50 for i in range(36)],
            long_factor=[1.5 + i / 2 for i in range(36)],
        ),
    },
    "qwen3_moe": {
        **QWEN3_MOE,
        "num_hidden_layers": 4,
        "decoder_sparse_step": 2,
        "mlp_only_layers": [3],
        "norm_topk_prob": True,
    },
    "qwen3_moe-fused": {**QWEN3_MOE, "_fused": True},
    "mixtral": {**MIXTRAL, "sliding_window": 50},
    "mixtral-fused": {**MIXTRAL, "_fused": True},
    "deepseek_v2-lite": {
        **LATENT,
        "model_type": "deepseek_v2",
        "q_lora_rank": None,
        "topk_method": "greedy",
        "n_shared_experts": 2,
        **rope("yarn", **YARN, mscale=0.707, mscale_all_dim=0.707),
    },
    "deepseek_v2": {
        **LATENT,
        "model_type": "deepseek_v2",
        "topk_method": "group_limited_greedy",
        "routed_scaling_factor": 3.0,
    },
    "deepseek_v3": {
        **V3,
        "_version4": True,
        **rope("yarn", **YARN, mscale=1.0, mscale_all_dim=1.0),
    },
    "deepseek_v3-fused-biased": {
        **V3,
        "rope_interleave": False,
        "attention_bias": True,
        "norm_topk_prob": False,
        "kv_lora_rank": 64,
        "_fused": True,
    },
    "kimi_k2": {
        **V3,
        "n_group": 1,
        "topk_group": 1,
        "_rename": "kimi_k2",
        **rope("yarn", **YARN, beta_fast=1.0, beta_slow=1.0, mscale=1.0, mscale_all_dim=1.0),
    },
    "gpt_oss": {
        "model_type": "gpt_oss",
        "num_hidden_layers": 3,
        "intermediate_size": 90,
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "sliding_window": 40,
        **rope("yarn", **YARN, beta_fast=32.0, beta_slow=1.0, truncate=False),
    },
    **NEWER,
}
FAMILIES = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "phi3",
    "qwen3_moe",
    "mixtral",
    "deepseek_v2",
    "deepseek_v3",
    "gpt_oss",
]


def build_model(variant):
    """The variant as a float32 model, with weights that its stored type holds exactly."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    settings = {**BASE, **VARIANTS[variant]}
    if settings["head_dim"] is None:
        del settings["head_dim"]
    public = json.loads(json.dumps({k: v for k, v in settings.items() if not k.startswith("_")}))
    if "_wrapper" in settings:
        public = {**json.loads(json.dumps(settings["_wrapper"])), "text_config": public}
    config = AutoConfig.for_model(public.pop("model_type"), **public)
    maker = AutoModelForImageTextToText if "_wrapper" in settings else AutoModelForCausalLM
    model = maker.from_config(
        config, attn_implementation="eager", experts_implementation="eager", dtype=torch.float32
    )
    return randomized(model, variant, settings)


def randomized(model, variant, settings):
    import torch

    config, stored = model.config, getattr(torch, settings.get("_dtype", "bfloat16"))
    random = torch.Generator().manual_seed(len(variant))
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            noise = torch.randn(tensor.shape, generator=random)
            if "norm" in name or name.endswith(("scale", "scalar")):
                values = tensor + 0.3 * noise  # which starts as whatever changes nothing
            elif name.endswith("A_log"):
                values = noise - 2
            elif "conv1d" in name:
                values = 0.5 * noise
            elif name.endswith("sinks"):
                values = 2 + noise
            elif name.endswith("bias"):
                values = 0.3 * noise
            else:
                # gpt-oss clamps at 7, which only large values reach.
                clamped = variant == "gpt_oss" and name.endswith("gate_up_proj")
                values = noise * (4 if clamped else 1) / settings["hidden_size"] ** 0.5
                values *= 0.1 if variant == "gpt_oss" and name.endswith("down_proj") else 1
                values *= 5 if "embed_tokens" in name and not config.tie_word_embeddings else 1
            for ending, gain in settings.get("_gains", {}).items():
                values *= gain if name.endswith(ending) else 1
            tensor.copy_(values.to(stored))
    return model.eval()


def write_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([(ROOT / "LICENSE").read_text()], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def as_version4(config):
    """The same config with the keys that transformers 4 wrote."""
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    scaling["type"] = scaling.pop("rope_type")
    config.pop("layer_types", None)
    config["torch_dtype"] = config.pop("dtype")
    return {**config, "rope_scaling": scaling}


def write_checkpoint(variant, folder):
    import torch

    settings = VARIANTS[variant]
    model = build_model(variant).to(getattr(torch, settings.get("_dtype", "bfloat16")))
    model.save_pretrained(
        folder,
        max_shard_size=settings.get("_shard", "1GB"),
        save_original_format=not settings.get("_fused"),
    )
    config = json.loads((folder / "config.json").read_text())
    config["model_type"] = settings.get("_rename", config["model_type"])
    if settings.get("_version4"):
        config = as_version4(config)
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    write_tokenizer(folder)


def cached(name, write, *sources):
    """A folder that `write` fills once for each version of `sources` and of transformers."""
    recipe = b"".join(Path(source).read_bytes() for source in (__file__, *sources))
    digest = hashlib.sha256(recipe + version("transformers").encode()).hexdigest()[:12]
    folder = ROOT / "build" / "test-files" / f"{name}-{digest}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may be filling it
        if not folder.is_dir():
            partial = folder.with_name(folder.name + ".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            write(partial)
            partial.rename(folder)
    return folder


def cached_for(variant, name, write, *sources):
    """The same for something that is made of a variant."""
    digest = hashlib.sha256(json.dumps(VARIANTS[variant]).encode()).hexdigest()[:6]
    return cached(f"{name}-{digest}", write, *sources)


def tiny_model(variant="llama"):
    return cached_for(variant, variant, lambda folder: write_checkpoint(variant, folder))
