"""Writes NVIDIA ModelOpt's checkpoints from their layout. Its own exporter is too large a
dependency, and is not used here."""

from fnmatch import fnmatchcase
from functools import partial

import torch
from packers import Packed, e4m3, projections, random_for, round_fp8

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def fp4_blocks(x, overall):
    """Codes, E4M3 scales and exact values, for blocks of 16. Ties go to the even code."""
    blocks = x.unflatten(-1, (-1, 16))
    scales = blocks.abs().amax(-1, keepdim=True) / (6 * overall)
    scales = e4m3(torch.where(scales == 0, 1, scales).clamp(min=2**-9))
    steps = (blocks / (scales * overall)).abs()
    edges = (E2M1[1:] + E2M1[:-1]) / 2
    down, up = torch.bucketize(steps, edges), torch.bucketize(steps, edges, right=True)
    codes = torch.where(down % 2 == 0, down, up)
    exact = E2M1[codes].copysign(blocks) * scales * overall
    return (codes + 8 * (blocks < 0)).flatten(-2), scales.squeeze(-1), exact.flatten(-2)


def nvfp4(weight, peak):
    overall, input_scale = weight.abs().max() / (6 * 448), peak / (6 * 448)
    codes, scales, exact = fp4_blocks(weight, overall)
    parts = {
        "weight": (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8),
        "weight_scale": scales.to(torch.float8_e4m3fn),
        "weight_scale_2": overall,
        "input_scale": input_scale,
    }
    return exact, parts, lambda x: fp4_blocks(x, input_scale)[2]


def fp8(weight, peak):
    scale = weight.abs().max() / 448
    codes = (weight / scale).to(torch.float8_e4m3fn)
    parts = {"weight": codes, "weight_scale": scale, "input_scale": peak / 448}
    return codes.float() * scale, parts, partial(round_fp8, scale=peak / 448)


def fp8_by_channel(weight, _):
    scales = weight.abs().amax(-1, keepdim=True).clamp(min=1e-9) / 448
    codes = (weight / scales).to(torch.float8_e4m3fn)
    return codes.float() * scales, {"weight": codes, "weight_scale": scales[:, 0]}, round_fp8


def fp8_by_block(weight, _):
    rows, columns = weight.shape
    padded = torch.nn.functional.pad(weight, (0, -columns % 128, 0, -rows % 128))
    blocks = padded.unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    spread = scales.expand_as(blocks).reshape_as(padded)[:rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return codes.float() * spread, {"weight": codes, "weight_scale": scales}, None


ALGORITHMS = {
    "FP8": fp8,
    "FP8_PER_CHANNEL_PER_TOKEN": fp8_by_channel,
    "fp8_pb_wo": fp8_by_block,
    "NVFP4": nvfp4,
    "W4A16_NVFP4": nvfp4,
}


def algorithm_for(module, settings):
    """None for a module that stays floats."""
    excluded = settings.get("exclude_modules", settings.get("ignore", []))
    if any(fnmatchcase(module, pattern) for pattern in excluded):
        return None
    listed = settings.get("quantized_layers", {"": settings})
    found = (own["quant_algo"] for name, own in listed.items() if module.startswith(name))
    return next(found, None)


def pack_stack(packed, name, algorithm):
    """Llama 4's experts keep their [in, out], and have one overall scale for all."""
    exact, parts, _ = ALGORITHMS[algorithm](packed.exact[name].float().mT, torch.tensor(4.0))
    parts = {key: part.mT.contiguous() if part.dim() else part for key, part in parts.items()}
    packed.exact[name], packed.stored[name] = exact.mT.contiguous(), parts.pop("weight")
    packed.stored |= {f"{name}_{key}": part for key, part in parts.items()}


def modelopt(tensors, config):
    packed = Packed.starting_from(tensors, config)
    settings = config.get("quantization", config)
    for name in (name for name in tensors if name.endswith("_proj")):
        pack_stack(packed, name, settings["quant_algo"])
    for module, weight in projections(tensors, config):
        if not (algorithm := algorithm_for(module, settings)):
            continue
        peak = torch.tensor(random_for(module).uniform(2, 5), dtype=torch.float32)
        exact, parts, rounding = ALGORITHMS[algorithm](weight, peak)
        if algorithm == "W4A16_NVFP4":
            del parts["input_scale"]
        elif rounding:
            packed.roundings[f"{module}.weight"] = rounding
        if settings.get("kv_cache_quant_algo") and module.endswith(("k_proj", "v_proj")):
            parts[f"{module[-6]}_scale"] = peak / 448
        packed.replace(module, exact, **parts)
    return packed
