"""Writes compressed-tensors checkpoints with that library's own matching, scales and packing."""

import json
import tempfile
from functools import partial
from pathlib import Path

import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    dequantize,
    fake_quantize,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import (
    calculate_qparams,
    compute_dynamic_scales_and_zp,
    generate_gparam,
    maybe_pad_tensor_for_block_quant,
)
from packers import PROJECTION, Packed, random_for


def skeleton(tensors):
    """A module for each matrix of the file: experts lie one by one, as llmcompressor has them."""
    root = torch.nn.Module()
    for name, weight in tensors.items():
        if PROJECTION.fullmatch(name) or name.endswith("lm_head.weight"):
            leaf = torch.nn.Linear(*weight.shape[::-1], bias=False, device="meta")
        elif "embed_tokens" in name:
            leaf = torch.nn.Embedding(*weight.shape, device="meta")
        else:
            continue
        leaf.weight = torch.nn.Parameter(weight.clone(), requires_grad=False)
        *path, last, _ = name.split(".")
        parent = root
        for step in path:
            if not hasattr(parent, step):
                parent.add_module(step, torch.nn.Module())
            parent = getattr(parent, step)
        parent.add_module(last, leaf)
    return root


def scheme(preset, targets=("Linear",), weights=None, inputs=None):
    """A preset with some of its arguments changed."""
    fields = preset_name_to_scheme(preset, list(targets)).model_dump()
    for key, changes in (("weights", weights), ("input_activations", inputs)):
        fields[key] = {**fields[key], **changes} if changes else fields[key]
    return fields


def by_scale(weight, args):
    """The weight, with the values that share a scale along the last axis."""
    if args.strategy == "tensor":
        return weight.reshape(1, -1)
    if args.strategy == "block":
        rows, columns = args.block_structure
        padded = maybe_pad_tensor_for_block_quant(weight, (rows, columns))
        return padded.unfold(0, rows, rows).unfold(1, columns, columns).flatten(2)
    return weight.unflatten(1, (-1, args.group_size or weight.shape[1]))


def set_scales(module, kind, args, low, high):
    overall = None
    if args.strategy == "tensor_group":
        overall = generate_gparam(low.min().float(), high.max().float())
        getattr(module, f"{kind}_global_scale").data = overall
    if not args.dynamic:
        scale, zero = calculate_qparams(low, high, args, global_scale=overall)
        getattr(module, f"{kind}_scale").data = scale.to(module.weight.dtype)
        getattr(module, f"{kind}_zero_point").data = zero


def round_input(x, args, scale=None, zero=None, overall=None):
    if args.dynamic:
        scale, zero = compute_dynamic_scales_and_zp(x, args, None, overall)
    return fake_quantize(x, scale.float(), zero, args, global_scale=overall)


def calibrate(name, module):
    """Sets the module's scales, and gives its input's rounding. Each module has an input range of
    its own, narrow enough that some values are clamped."""
    weights, inputs = (
        module.quantization_scheme.weights,
        module.quantization_scheme.input_activations,
    )
    set_scales(module, "weight", weights, *by_scale(module.weight.data, weights).aminmax(dim=-1))
    if not inputs:
        return None
    low, high = torch.tensor(random_for(name).uniform([-3, 3], [-2, 5])).float()
    set_scales(module, "input", inputs, low, high)
    found = (
        getattr(module, f"input_{key}", None) for key in ("scale", "zero_point", "global_scale")
    )
    scale, zero, overall = (None if value is None else value.data.clone() for value in found)
    return partial(round_input, args=inputs, scale=scale, zero=zero, overall=overall)


def decompressed(module):
    """In float32, where the library left alone would round to the scales' type."""
    parts, plan = module.state_dict(), module.quantization_scheme
    scale = parts["weight_scale"]
    scale = (decompress_mx_scale(scale) if scale.dtype == torch.uint8 else scale).float()
    if "fp4" not in plan.format.value:
        compressor = BaseCompressor.get_value_from_registry(plan.format.value)
        return compressor.decompress({**parts, "weight_scale": scale}, plan)["weight"]
    rows, pairs = parts["weight_packed"].shape
    values = unpack_fp4_from_uint8(parts["weight_packed"], rows, 2 * pairs).float()
    overall = parts.get("weight_global_scale")
    return dequantize(values, scale, args=plan.weights, global_scale=overall)


def scatter_groups(name, parts, exact, args):
    """Activation order by group, which published checkpoints have and the library no longer
    writes: the columns are shuffled, each keeping its group."""
    order = torch.from_numpy(random_for(name).permutation(exact.shape[1]))
    codes = unpack_from_int32(parts["weight_packed"], args.num_bits, exact.shape)
    parts["weight_packed"] = pack_to_int32(codes[:, order], args.num_bits)
    parts["weight_g_idx"] = (order // args.group_size).int()
    return exact[:, order]


def saved_config(compressor):
    with tempfile.TemporaryDirectory() as folder:
        compressor.update_config(folder)
        return json.loads(Path(folder, "config.json").read_text())["quantization_config"]


def with_formats(groups):
    """Groups whose targets overlap as they were given; the library saves them resolved."""
    return {
        name: {
            **(plan := QuantizationScheme(**group)).model_dump(mode="json"),
            "format": infer_module_format(torch.nn.Linear, plan).value,
        }
        for name, group in groups.items()
    }


def compressed_tensors(tensors, config):
    ignore = config.get("ignore", ["lm_head"])
    groups = {f"group_{i}": scheme(**group) for i, group in enumerate(config["_groups"])}
    model = skeleton(tensors)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=ignore))
    modules = {n: m for n, m in model.named_modules() if hasattr(m, "quantization_scheme")}
    roundings = {f"{name}.weight": calibrate(name, module) for name, module in modules.items()}
    compressor = ModelCompressor.from_pretrained_model(model, config.get("format"))
    compressor.compress_model(model)

    packed = Packed.starting_from(tensors, saved_config(compressor))
    if config.get("_as_given"):
        packed.config |= {"ignore": ignore, "config_groups": with_formats(groups)}
    packed.roundings = {name: rounding for name, rounding in roundings.items() if rounding}
    for name, module in modules.items():
        parts, exact = module.state_dict(), decompressed(module)
        weights = module.quantization_scheme.weights
        if config.get("_scattered"):
            exact = scatter_groups(name, parts, exact, weights)
        if config.get("_unpacked_zeros"):
            shape, zeros = parts["weight_scale"].shape, parts["weight_zero_point"]
            parts["weight_zero_point"] = unpack_from_int32(zeros, 4, shape, packed_dim=0)
        packed.replace(name, exact.contiguous(), **parts)
    if config.get("_scattered"):
        packed.config["config_groups"]["group_0"]["weights"]["actorder"] = "group"
    return packed
