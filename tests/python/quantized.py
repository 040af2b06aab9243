"""Quantised checkpoints of every format and variant, each beside transformers' answers for the
weights that it stands for."""

import json
import shutil
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import tiny
from library import request, run_batches
from paths import smol_folder
from quantized_cases import CASES, MODELS

SOURCES = [
    Path(__file__).with_name(f"{name}.py")
    for name in (
        "quantized",
        "quantized_cases",
        "packers",
        "packers_compressed",
        "packers_modelopt",
        "tiny_newer",
    )
]
# Long enough for the kernels of many tokens. Its starts serve for a few tokens and for one.
PROMPT = np.random.default_rng(1).integers(3, tiny.VOCAB, 130).tolist()
# A value on the edge between two codes may round either way, which moves it by a whole step and
# disturbs all later tokens. Most prompts this short have no such value.
BRIEF_PROMPTS = np.random.default_rng(2).integers(3, tiny.VOCAB, (48, 2)).tolist()
# For trained models: a text that none can know by heart.
PROSE = (
    "The tide had been falling for three hours when the survey team reached the edge of the marsh. "
    "They carried two telescopes, a flask of tea and a notebook whose pages had swollen in the "
    "damp. Counting shorebirds is harder than it sounds, because a flock seldom stays still: a "
    "falcon passes, ten thousand wings open at once, and the work begins again. The usual method "
    "is to count fifty birds, judge how much mud they cover, and multiply. In 1998 the estuary "
    "held about 14,000 of them; last winter the figure was nearer 9,000. Nobody is sure why. Some "
    "blame the new sea wall, while others point out that milder weather lets the birds remain "
    'further east. "We only know what we write down," said the oldest volunteer, and she sharpened '
    "her pencil. By noon the water had turned, and they walked back to the village for lunch."
)


def heavy_but(names, *light):
    """Parameters, of which only those named also run on a sanitized build."""
    assert set(light) <= set(names)
    return [pytest.param(name, marks=[] if name in light else pytest.mark.heavy) for name in names]


def read_tensors(folder):
    from safetensors.torch import load_file

    return load_file(folder / "model.safetensors")


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def write_model(folder, source, tensors, config):
    from safetensors.torch import save_file

    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    for path in source.glob("tokenizer*.json"):
        shutil.copyfile(path, folder / path.name)


def write_float_model(name, folder):
    """Magnitudes vary along both axes, so that a neighbour's scale will not do. One row has no
    negative value, one no positive, and one is zero: the ends of a zero point's range."""
    import torch

    with patch.dict(tiny.VARIANTS, MODELS):
        tiny.write_checkpoint(name, folder)
    tensors, random = read_tensors(folder), torch.Generator().manual_seed(0)
    for key in sorted(key for key in tensors if key.endswith(("proj", "proj.weight"))):
        if "visual" in key or "vision" in key or tensors[key].shape[-2] < 6:
            continue
        weight = tensors[key].clone()
        row_gain, column_gain = (
            (torch.rand(size, generator=random) * 2 - 1.5).exp2().repeat_interleave(24)[:size]
            for size in weight.shape[-2:]
        )
        weight[..., 3, :], weight[..., 4, :] = weight[..., 3, :].abs(), -weight[..., 4, :].abs()
        weight[..., 5, :] = 0
        tensors[key] = (weight * row_gain[:, None] * column_gain).to(weight.dtype)
    config = read_config(folder)
    (folder / "model.safetensors").unlink()
    write_model(folder, folder / "nothing", tensors, config)


def float_model(name):
    if name == "smol":
        return smol_folder()
    return tiny.cached(f"floats-{name}", lambda to: write_float_model(name, to), *SOURCES)


@cache
def prose():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(smol_folder() / "tokenizer.json"))
    return tokenizer.encode(PROSE).ids


def unstacked(tensors, input_major):
    """Experts as modules of their own, which most quantisers make of them, and each stack's."""
    modules, members = {}, {}
    for name, tensor in tensors.items():
        if not name.endswith("_proj"):
            modules[name] = tensor
            continue
        start, last = name.rsplit(".", 1)
        parts = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
        members[name] = [
            [f"{start}.{e}.{part}.weight" for part in parts] for e in range(len(tensor))
        ]
        for names, expert in zip(members[name], tensor.mT if input_major else tensor, strict=True):
            modules |= zip(
                names, (x.contiguous().clone() for x in expert.chunk(len(parts))), strict=True
            )
    return modules, members


def pack(case):
    import packers
    import torch
    from packers_compressed import compressed_tensors
    from packers_modelopt import modelopt

    model, config = CASES[case]
    method = config["quant_method"]
    others = {"compressed-tensors": compressed_tensors, "modelopt": modelopt}
    packer = others.get(method) or getattr(packers, method)
    tensors = read_tensors(float_model(model))
    if "_unstacked" not in config:
        return packer(tensors, config)
    input_major = config["_unstacked"] == "in, out"
    modules, members = unstacked(tensors, input_major)
    packed = packer(modules, config)
    for name, experts in members.items():
        stack = torch.stack([torch.cat([packed.exact.pop(n).float() for n in e]) for e in experts])
        packed.exact[name] = stack.mT.contiguous() if input_major else stack
    return packed


def transformers_model(source, tensors):
    import torch
    from transformers import (
        MODEL_FOR_CAUSAL_LM_MAPPING,
        MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        AutoConfig,
    )

    config = AutoConfig.from_pretrained(source)
    wrapped = "text_config" in read_config(source)
    classes = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING if wrapped else MODEL_FOR_CAUSAL_LM_MAPPING
    model, loading = classes[type(config)].from_pretrained(
        None,
        config=config,
        state_dict={name: tensor.float().clone() for name, tensor in tensors.items()},
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(loading.values()), loading
    return model.eval()


def answers(model, prompts, **arguments):
    """Log-probabilities after each token of each prompt, end to end."""
    import torch

    with torch.no_grad():
        logits = model(torch.tensor(prompts), **arguments).logits
    return logits.float().log_softmax(-1).flatten(0, 1).numpy()


def write_case(case, folder):
    import torch

    name, settings = CASES[case]
    source, packed = float_model(name), pack(case)
    config = read_config(source)
    if "_file" in settings:
        del packed.config["quant_method"]
        (folder / settings["_file"]).write_text(json.dumps(packed.config))
    else:
        config["quantization_config"] = packed.config
    write_model(folder, source, packed.stored, config)

    model = transformers_model(source, packed.exact)
    if name == "smol":
        np.savez(folder / "reference", float32=answers(model, [prose()[:48]]))
        return
    float32 = answers(model, [PROMPT])
    for parameter in model.parameters():
        parameter.data = parameter.data.to(torch.bfloat16)
    np.savez(folder / "reference", float32=float32, bfloat16=answers(model, [PROMPT]))


def checkpoint(case):
    return tiny.cached(f"quantized-{case}", lambda to: write_case(case, to), *SOURCES)


def reference(case, dtype="float32"):
    return np.load(checkpoint(case) / "reference.npz")[dtype]


def edited(source, folder, edit):
    """A copy of the checkpoint after edit(tensors, config)."""
    tensors, config = read_tensors(source), read_config(source)
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    edit(tensors, config)
    write_model(folder, source, tensors, config)
    return folder


def scoring(prompt):
    return request(prompt, prompt_logprobs=-1, logprobs=-1, max_tokens=1, temperature=0)


def scores(model, prompts, **options):
    """Dunlin's counterpart of `answers`. Each prompt is a step of its own."""
    results = [batch[0] for batch in run_batches(model, [[scoring(p)] for p in prompts], **options)]
    return np.concatenate([result.distributions() for result in results])


def mean_kl(expected, found):
    return float((np.exp(expected) * (expected - found)).sum(-1).mean())


def median_kl(expected, found):
    """For random models, where a few tokens that change experts would make most of the mean."""
    return float(np.median((np.exp(expected) * (expected - found)).sum(-1)))


def share_equal(expected, found):
    """Of positions whose log-probabilities are all within 1e-3."""
    return float((np.abs(expected - found).max(-1) < 1e-3).mean())
