"""Adapters that PEFT makes for the tiny checkpoints, each beside PEFT's answers in float32."""

import json
import warnings

import numpy as np
import quantized
import tiny
from quantized_cases import CASES

# Past the tiny windows, and below LongRoPE's original length also after decoding.
PROMPT = np.random.default_rng(3).integers(3, tiny.VOCAB, 75).tolist()
NAMES = ["all", "patterns", "some"]
# Linear modules that adapters may not change, and those that Dunlin has as no linear.
UNBUILT = ["kv_b_proj", "indexer", "router", ".gate ", "expert_gate", "per_layer", ".experts."]


def base_folder(name):
    return quantized.checkpoint(name) if name in CASES else tiny.tiny_model(name)


def base_model(name):
    if name not in CASES:
        return tiny.build_model(name)
    source = quantized.float_model(CASES[name][0])
    return quantized.transformers_model(source, quantized.pack(name).exact)


def linears_of(model):
    import torch

    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and ".layers." in name
        and not any(word in f"{name} " for word in [*UNBUILT, "vis", "audio"])
    ]


def settings_for(linears):
    outputs = r"(o|out|down)_proj|output_linear"
    return {
        "all": {"r": 16, "lora_alpha": 8, "target_modules": linears},
        "patterns": {
            "r": 5,
            "lora_alpha": 2,
            "use_rslora": True,
            "target_modules": linears,
            # The first is only a part of a word, and the last is overruled.
            "rank_pattern": {"proj": 1, rf"layers\.1\.\w+\.({outputs})": 37, outputs: 2},
            "alpha_pattern": {linears[0]: 0.5, r"^.*layers\.1\..*": 3},
        },
        "some": {"r": 3, "lora_alpha": 3, "target_modules": linears[1::3]},
    }


def write_adapters(name, folder):
    import torch
    from peft import LoraConfig, get_peft_model

    model = base_model(name)
    answers = {"base": quantized.answers(model, [PROMPT], use_cache=False)}
    for seed, (adapter, settings) in enumerate(settings_for(linears_of(model)).items()):
        torch.manual_seed(seed)
        with warnings.catch_warnings(action="ignore"):  # of the pattern that matches nothing
            adapted = get_peft_model(model, LoraConfig(init_lora_weights=False, **settings))
        answers[adapter] = quantized.answers(adapted, [PROMPT], use_cache=False)
        adapted.save_pretrained(
            folder / adapter, safe_serialization=adapter != "some", save_embedding_layers=False
        )
        model = adapted.unload()
    np.savez(folder / "reference", **answers)


def adapters_of(name):
    """A folder with one for each of NAMES."""
    sources = [__file__, *quantized.SOURCES]
    return tiny.cached(f"adapters-{name}", lambda to: write_adapters(name, to), *sources)


def modules_of(name):
    return [f"{adapter}={adapters_of(name) / adapter}" for adapter in NAMES]


def reference(name):
    return np.load(adapters_of(name) / "reference.npz")


def edited(folder, edit, name="llama", adapter="all"):
    """A copy of an adapter after edit(tensors, config)."""
    from safetensors.numpy import load_file, save_file

    source = adapters_of(name) / adapter
    tensors = load_file(source / "adapter_model.safetensors")
    config = json.loads((source / "adapter_config.json").read_text())
    edit(tensors, config)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
