"""Writers of the fp8, fbgemm_fp8, awq, gptq and mxfp4 formats.

Each turns a checkpoint's float tensors into the format's, following a `quantization_config` whose
keys with an underscore say how it is saved. FP8 codes come from transformers' quantiser, and MXFP4
is read back by transformers. AWQ's and GPTQ's own packers need older versions of it.
"""

import re
import zlib
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
PROJECTION = re.compile(
    r"(?!.*(?:visual|vision))(.*(?:_proj|_proj_with_mqa|_proj_qkvz?|_proj_z|\.w[123k]|\.wq_b))\.weight"
)


@dataclass
class Packed:
    config: dict
    stored: dict  # the tensors of the file
    exact: dict  # the floats that they stand for, under the float checkpoint's names
    roundings: dict = field(default_factory=dict)  # by weight: what happens to its input

    @classmethod
    def starting_from(cls, tensors, config):
        public = {key: value for key, value in config.items() if not key.startswith("_")}
        return cls(public, dict(tensors), dict(tensors))

    def replace(self, module, exact, **parts):
        self.exact[f"{module}.weight"] = exact
        del self.stored[f"{module}.weight"]
        self.stored |= {f"{module}.{name}": part.contiguous() for name, part in parts.items()}


def random_for(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def projections(tensors, config):
    skipped = [*config.get("modules_to_not_convert", []), *config.get("ignored_layers", [])]
    for name, weight in tensors.items():
        match = PROJECTION.fullmatch(name)
        if match and not any(part in name for part in skipped):
            yield match[1], weight.float()


def e4m3(x):
    return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def round_fp8(x, scale=None, group=None, least_peak=1e-30, most_peak=None, power_of_two=False):
    if scale is not None:
        return e4m3(x / scale) * scale
    pieces = []
    for piece in x.split(group or x.shape[-1], -1):
        scale = piece.abs().amax(-1, keepdim=True).clamp(least_peak, most_peak) / 448
        scale = scale.double().log2().ceil().exp2().float() if power_of_two else scale
        pieces.append(e4m3(piece / scale) * scale)
    return torch.cat(pieces, -1)


def fp8_blocks(weight, block, scale_fmt=None):
    """Codes, scales and exact values. transformers takes only whole blocks, so edges are padded."""
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    rows, columns = weight.shape[-2:]
    settings = SimpleNamespace(weight_block_size=block, scale_fmt=scale_fmt)
    padded = torch.nn.functional.pad(weight, (0, -columns % block[1], 0, -rows % block[0]))
    codes, scales = (
        Fp8Quantize(SimpleNamespace(quantization_config=settings)).convert({"w": padded}).values()
    )
    spread = scales.float().repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    exact = (codes.float() * spread)[..., :rows, :columns]
    return codes[..., :rows, :columns].contiguous(), scales, exact.contiguous()


def fp8(tensors, config):
    packed = Packed.starting_from(tensors, config)
    block, scale_fmt = config.get("weight_block_size"), config.get("scale_fmt")
    scale_name = config.get("_scale", "weight_scale_inv" if block else "weight_scale")
    by_block = {"group": block[1], "least_peak": 1e-4} if block else {}
    dynamic = partial(round_fp8, **by_block, power_of_two=scale_fmt == "ue8m0")
    for module, weight in projections(tensors, config):
        codes, scales, exact = fp8_blocks(weight, block or weight.shape, scale_fmt)
        scales = scales if block else scales.reshape(config.get("_scalar_shape", ()))
        parts = {scale_name: scales if config.get("_byte_scales") else scales.float()}
        rounding = dynamic
        if config["activation_scheme"] == "static":
            scale = torch.tensor(random_for(module).uniform(2, 5) / 448, dtype=torch.float32)
            parts[config.get("_input_scale", "input_scale")] = scale
            rounding = partial(round_fp8, scale=scale)
        packed.replace(module, exact, weight=codes, **parts)
        packed.roundings[f"{module}.weight"] = rounding
    for name in (name for name in tensors if name.endswith("_proj")):  # fused experts
        if "experts" in config.get("modules_to_not_convert", []):
            break
        codes, scales, packed.exact[name] = fp8_blocks(tensors[name].float(), block)
        packed.stored |= {name: codes, f"{name}_scale_inv": scales}
    return packed


def fbgemm_fp8(tensors, config):
    packed = Packed.starting_from(tensors, config)
    for module, weight in projections(tensors, config):
        codes, scales, exact = fp8_blocks(weight, (1, weight.shape[1]))
        packed.replace(module, exact, weight=codes, weight_scale=scales)
        packed.roundings[f"{module}.weight"] = partial(
            round_fp8, most_peak=config["activation_scale_ub"]
        )
    return packed


def pack_words(fields, bits, order=None):
    """I32 words along the last axis, the first field lowest."""
    runs = np.asarray(fields).astype(np.uint32).reshape(*np.shape(fields)[:-1], -1, 32 // bits)
    shifted = (runs[..., order] if order else runs) << np.arange(0, 32, bits, dtype=np.uint32)
    return torch.from_numpy(np.bitwise_or.reduce(shifted, -1).view(np.int32))


def integer_groups(weight, bits, group_of, symmetric=False):
    """Codes [K,N], zeros and F16 scales [G,N], and exact values [N,K]."""
    values, top = weight.T.numpy(), 2**bits - 1
    members = [values[group_of == group] for group in range(group_of.max() + 1)]
    low = np.stack([member.min(0) for member in members]).clip(max=0)
    high = np.stack([member.max(0) for member in members]).clip(min=0)
    span = 2 * np.maximum(high, -low) if symmetric else high - low
    stored = (span / top).clip(min=1e-6).astype(np.float16)
    scales = stored.astype(np.float32)
    zeros = (
        np.full_like(low, 2 ** (bits - 1)) if symmetric else (-low / scales).round().clip(0, top)
    )
    codes = ((values / scales[group_of]).round() + zeros[group_of]).clip(0, top)
    exact = np.ascontiguousarray(((codes - zeros[group_of]) * scales[group_of]).T)
    return codes, zeros, torch.from_numpy(stored), torch.from_numpy(exact)


def groups_in_order(columns, size):
    return np.arange(columns) // (columns if size == -1 else size)


def awq(tensors, config):
    packed = Packed.starting_from(tensors, config)
    size = config.get("group_size") or config["q_group_size"]
    for module, weight in projections(tensors, config):
        codes, zeros, scales, exact = integer_groups(
            weight, 4, groups_in_order(weight.shape[1], size)
        )
        qweight, qzeros = (pack_words(fields, 4, AWQ_ORDER) for fields in (codes, zeros))
        packed.replace(module, exact, qweight=qweight, qzeros=qzeros, scales=scales)
    return packed


def gptq_settings(module, config):
    """None for a module that the config leaves out."""
    if blocks := config.get("modules_in_block_to_quantize"):
        return config if module.endswith(tuple(name for each in blocks for name in each)) else None
    for pattern, overrides in config.get("dynamic", {}).items():
        if re.match(pattern.removeprefix("-:").removeprefix("+:"), module):
            return None if pattern.startswith("-:") else {**config, **overrides}
    return config


def gptq(tensors, config):
    packed = Packed.starting_from(tensors, config)
    offset = 0 if "gptq_v2" in (config.get("checkpoint_format"), config.get("format")) else 1
    for module, weight in projections(tensors, config):
        if not (settings := gptq_settings(module, config)):
            continue
        bits, group_of = settings["bits"], groups_in_order(weight.shape[1], settings["group_size"])
        if settings["desc_act"]:
            group_of = random_for(module).permutation(group_of)
        codes, zeros, scales, exact = integer_groups(weight, bits, group_of, settings["sym"])
        parts = {
            "qweight": pack_words(codes.T, bits).T,
            "qzeros": pack_words((zeros - offset) % 2**bits, bits),
            "scales": scales,
        }
        if not config.get("_no_g_idx"):
            parts["g_idx"] = torch.from_numpy(group_of).int()
        if config.get("_zero_biases"):
            parts["bias"] = torch.zeros(len(weight), dtype=torch.float16)
        packed.replace(module, exact, **parts)
    return packed


def mxfp4(tensors, config):
    from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8
    from compressed_tensors.quantization.quant_args import FP4_E2M1_DATA
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    packed = Packed.starting_from(tensors, config)
    for name in (name for name in tensors if name.endswith("_proj")):
        groups = packed.stored.pop(name).float().mT.unflatten(-1, (-1, 32))
        exponents = (groups.abs().amax(-1) / 6).log2().ceil().clamp(min=-127)
        values = FP4_E2M1_DATA.cast_to_fp4(groups / exponents.exp2()[..., None])
        blocks = pack_fp4_to_uint8(values.reshape(-1, 32)).reshape(*exponents.shape, 16)
        scales = (exponents + 127).to(torch.uint8).contiguous()
        packed.stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        packed.exact[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return packed
