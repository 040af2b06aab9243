"""What XLA makes of real models' programs. NVIDIA's plug-in compiles them for an H100 without one.

A program's scratch holds all that it copies, so a limit on it shows that a decode step copies no
matrix, no cache and no pool of states.
"""

import json
import os
import runpy
import shutil
import subprocess
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from devices import variables
from paths import ROOT, driver

pytestmark = pytest.mark.device("pjrt")
TOOL_PATH = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
needs_ptxas = pytest.mark.skipif(
    not shutil.which("ptxas", path=TOOL_PATH), reason="NVIDIA's plug-in needs the toolkit's ptxas"
)

MB = 10**6
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 3,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
QWEN = LLAMA | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "head_dim": 128,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
    "vocab_size": 151936,
}
GPT_OSS = LLAMA | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 128,
    "rope_scaling": {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096},
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "head_dim": 64,
    "num_attention_heads": 64,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "vocab_size": 201088,
    "quantization_config": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"],
    },
}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
DEEPSEEK = LLAMA | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 1,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "routed_scaling_factor": 2.5,
    "vocab_size": 129280,
    "quantization_config": FP8 | {"weight_block_size": [128, 128]},
}
SPARSE = DEEPSEEK | {
    "architectures": ["DeepseekV32ForCausalLM"],
    "model_type": "deepseek_v32",
    "first_k_dense_replace": 0,
    "index_topk": 2048,
    "index_n_heads": 64,
    "index_head_dim": 128,
}
XLM_R = {
    "architectures": ["XLMRobertaModel"],
    "model_type": "xlm-roberta",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 3,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "vocab_size": 250002,
    "max_position_embeddings": 8194,
}
QWEN_VL = {
    "architectures": ["Qwen3VLForConditionalGeneration"],
    "model_type": "qwen3_vl",
    "torch_dtype": "bfloat16",
    "text_config": LLAMA | {"architectures": None, "model_type": "qwen3_vl_text", "head_dim": 128},
    "vision_config": {"out_hidden_size": 4096, "deepstack_visual_indexes": [8, 16]},
    "image_token_id": 7,
}
SHAPES = runpy.run_path(ROOT / "bench/model_shapes.py")
MODELS = {
    "llama": (LLAMA, {}),
    "llama-fp8": (LLAMA | {"quantization_config": FP8}, {}),
    "llama-awq": (LLAMA | {"quantization_config": AWQ}, {}),
    "llama-adapted": (LLAMA, {"adapters": 64}),
    "xlm-r": (XLM_R, {}),
    "qwen3-moe": (QWEN, {}),
    "gpt-oss": (GPT_OSS, {}),
    "deepseek": (DEEPSEEK, {"slices": 8, "replicas": 2, "whole_experts": 1}),
    "deepseek-v3.2": (SPARSE, {"slices": 8, "whole_experts": 1}),
    "qwen3.5": (SHAPES["QWEN3_5_35B_A3B"] | {"vocab_size": 248320}, {}),
    "gemma4": (SHAPES["GEMMA_4_26B_A4B"] | {"vocab_size": 262144}, {}),
}
# Whose layers are not the config's own, or whose steps are not a decoder's.
SEEING = {"qwen3-vl": (QWEN_VL, {"images": 1}), "qwen3-vl-tower": (QWEN_VL, {"tower": 1})}
KV_TYPES = {"bf16": 1, "fp8": 3, "int8": 4}


def write_programs(config, folder, **settings):
    """Gives the work space that is planned for. A layer's cache or states have 0.5 GB or more."""
    words = [f"{name}={value}" for name, value in settings.items()]
    sizes = subprocess.check_output([driver("pjrt_passes"), json.dumps(config), folder, *words])
    return int(sizes.split()[-1])


@cache
def nvidia_plugin():
    return subprocess.check_output([ROOT / "scripts/pjrt-plugin", "cuda"], text=True).strip()


def most_scratch(name, folder, target="h100", **settings):
    """Of any program of a step, and what is planned for."""
    config, mesh = (MODELS | SEEING)[name]
    planned = write_programs(config, folder, cpu=int(target != "h100"), **mesh, **settings)
    devices = mesh.get("slices", 1) * mesh.get("replicas", 1)
    if target == "h100":
        plugin, environment = nvidia_plugin(), os.environ | {"PATH": TOOL_PATH, "XLA_FLAGS": ""}
    else:
        environment = os.environ | variables("pjrt")
        plugin = environment["DUNLIN_PJRT_PLUGIN"]
    command = [driver("pjrt_program"), plugin, str(devices), target]
    programs = sorted(folder.iterdir())
    assert len(programs) >= 4
    sizes = [int(subprocess.check_output([*command, each], env=environment)) for each in programs]
    return max(sizes), planned


def cases(*rows):
    """Those that end in "quick" are in `make test`."""
    return [
        pytest.param(*row[:-1])
        if row[-1] == "quick"
        else pytest.param(*row, marks=pytest.mark.full)
        for row in rows
    ]


@needs_ptxas
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "tokens", "cache_type", "most_mb"),
    cases(
        # For one token, less than the smallest matrix of an MLP or expert, were it in BF16.
        ("llama", 1, "bf16", 3),
        ("llama", 1, "int8", 3),
        ("llama-fp8", 1, "fp8", 3),
        ("llama-awq", 1, "bf16", 8, "quick"),
        ("qwen3-moe", 1, "bf16", 3),
        ("gpt-oss", 1, "bf16", 8),
        ("deepseek", 1, "bf16", 8),
        # Llama's MLP has 117 MB a matrix, and 16 sequences' segments of 512 keys take 34 MB.
        ("llama", 16, "bf16", 40, "quick"),
        ("llama-fp8", 16, "bf16", 40),
        # The 64 slots of an MLP's matrix have 151 MB.
        ("llama-adapted", 16, "bf16", 48, "quick"),
        ("llama-awq", 16, "bf16", 75),
        ("qwen3-moe", 16, "bf16", 24),
        ("gpt-oss", 16, "bf16", 24, "quick"),
        ("deepseek", 16, "bf16", 24),
        ("qwen3-vl", 16, "bf16", 40),
        ("llama-awq", 64, "bf16", 75),
        # The states of 16 sequences take 34 MB, and each layer's pools 1,074 and 338.
        ("qwen3.5", 16, "bf16", 100),
        # 16 segments of a windowed layer take 67 MB.
        ("gemma4", 16, "bf16", 80),
        # 16 sequences match 64 index heads with 8,192 keys at a time, which takes 34 MB.
        ("deepseek-v3.2", 16, "bf16", 100),
    ),
)
def test_a_decode_step_on_an_h100_copies_no_matrix_or_cache(
    name, tokens, cache_type, most_mb, tmp_path
):
    scratch, _ = most_scratch(name, tmp_path, tokens=tokens, kv=KV_TYPES[cache_type])
    assert scratch < most_mb * MB


@needs_ptxas
@pytest.mark.heavy
@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_a_long_prompt_on_an_h100_fits_the_work_space_that_is_planned(name, tmp_path):
    scratch, planned = most_scratch(name, tmp_path, tokens=2048)
    assert scratch < planned < 8 * scratch


@needs_ptxas
@pytest.mark.heavy
def test_nvidias_plugin_runs_no_tool_from_the_working_directory(tmp_path):
    for folder in ("cuda_sdk_lib/bin", "bin"):
        (tmp_path / folder).mkdir(parents=True)
        for tool in (tmp_path / folder / name for name in ("ptxas", "nvlink")):
            tool.write_text("#!/bin/sh\n: > ran\n")
            tool.chmod(0o755)
    write_programs(LLAMA, tmp_path, tokens=1)
    command = [driver("pjrt_program"), nvidia_plugin(), "1", "h100", "forward-0.mlir"]
    environment = os.environ | {"PATH": TOOL_PATH, "XLA_FLAGS": ""}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "cache_type"),
    cases(("gpt-oss", "fp8", "quick"), ("qwen3-moe", "bf16"), ("qwen3.5", "bf16", "quick")),
)
def test_the_cpu_plugin_widens_no_stack_of_experts_and_no_cache(name, cache_type, tmp_path):
    scratch, _ = most_scratch(name, tmp_path, "run", tokens=2, kv=KV_TYPES[cache_type])
    assert scratch < 12 * MB


@pytest.mark.heavy
def test_the_cpu_plugin_widens_no_pool_of_adapters(tmp_path):
    config = LLAMA | {"hidden_size": 1024, "intermediate_size": 1024, "vocab_size": 1024}
    with patch.dict(MODELS, {"small": (config, {"adapters": 256})}):
        scratch, _ = most_scratch("small", tmp_path, "run", tokens=2)
    assert scratch < 12 * MB  # a matrix's pool has 67


def test_only_a_model_with_adapters_has_their_loops_and_programs(tmp_path):
    found = {}
    for slots in (0, 8):
        (folder := tmp_path / str(slots)).mkdir()
        planned = write_programs(LLAMA, folder, adapters=slots)
        loops = (folder / "forward-1.mlir").read_text().count("stablehlo.while")
        found[slots] = np.array([loops, len(list(folder.glob("adapter-*"))), planned])
    loops, programs, planned = found[8] - found[0]
    # A loop for each of a layer's inputs, and a program for each shape of block.
    assert (found[0][1], loops, programs) == (0, 4, 3)
    ranks = 3 * 8 * 64 * 2 * (2 * 8192 + 2 * 5120 + 3 * 18432)
    assert ranks < planned < 1.1 * ranks


@needs_ptxas
@pytest.mark.heavy
@pytest.mark.full
@pytest.mark.parametrize("name", ["xlm-r", "qwen3-vl-tower"])
def test_a_long_text_or_large_image_on_an_h100_holds_no_square_of_scores(name, tmp_path):
    """That would take 4,295 MB, and the MLP's hidden rows take about 140."""
    scratch, planned = most_scratch(name, tmp_path, tokens=8192, length=8192)
    assert scratch < min(planned, 400 * MB)


def test_a_towers_layers_share_a_program_whether_or_not_a_merger_follows(tmp_path):
    write_programs(QWEN_VL, tmp_path, tower=1)
    # The patches, a layer, the early mergers, the last one, and their joining.
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize("name", MODELS)
def test_layers_of_one_kind_share_a_program(name, tmp_path):
    config, mesh = MODELS[name]
    types = 5 * config.get("layer_types", [])
    more = {"num_hidden_layers": len(types) or 6, "layer_types": types or None}
    write_programs(config | more, tmp_path, **mesh)
    kinds = 2 if types or name == "deepseek" else 1
    assert len(list(tmp_path.glob("forward-*"))) == kinds + 2


@pytest.mark.parametrize("name", MODELS)
def test_float32_products_ask_for_the_highest_precision(name, tmp_path):
    config, mesh = MODELS[name]
    write_programs(config, tmp_path, dtype=2, kv=0, **mesh)
    lines = [line for path in tmp_path.iterdir() for line in path.read_text().splitlines()]
    products = [line for line in lines if "dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
    assert not any("bf16" in line or "f16" in line for line in products)
