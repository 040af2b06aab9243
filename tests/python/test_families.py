"""Newer and multimodal checkpoints in the forms that they come in. test_parity.py checks values."""

import math
import shutil

import numpy as np
import pytest
from checkpoint_files import ABSENT, Tensor, edit_json, read_json, read_tensors, write_tensors
from library import request, run
from quantized import checkpoint
from test_checkpoints import assert_refused, bits, config_only, inspect
from tiny import tiny_model
from tiny_newer import NEWER, NEWER_FAMILIES

INSIDE, BESIDE = "model.language_model.", "language_model.model."


@pytest.fixture
def copy(tmp_path):
    return lambda variant: shutil.copytree(tiny_model(variant), tmp_path / variant)


def text_config(folder):
    config = read_json(folder)
    return config.get("text_config", config)


def edit_text(folder, **changes):
    if "text_config" not in read_json(folder):
        return edit_json(folder, **changes)
    merged = text_config(folder) | changes
    return edit_json(folder, text_config={k: v for k, v in merged.items() if v is not ABSENT})


def rename(folder, **starts):
    def renamed(name):
        old = next((start for start in starts if name.startswith(start)), "")
        return starts.get(old, "") + name.removeprefix(old)

    write_tensors(folder, {renamed(name): value for name, value in read_tensors(folder).items()})


def add_tensors(folder, *names):
    write_tensors(folder, read_tensors(folder) | dict.fromkeys(names, Tensor("F32", [1], bytes(4))))


# Wrappers.


@pytest.mark.parametrize(
    ("variant", "starts"),
    [
        ("llama4", {BESIDE: INSIDE, "language_model.lm_head": "lm_head", "vision": "model.vision"}),
        ("qwen2_5_vl", {"model.": INSIDE, "visual.": "model.visual."}),
        ("qwen3_5", {INSIDE: "model."}),
        ("gemma3", {BESIDE: INSIDE}),
        ("gemma4", {"model.": INSIDE}),
    ],
)
def test_the_tensors_decide_the_prefix(copy, variant, starts):
    folder = copy(variant)
    rename(folder, **starts)
    assert bits(folder) == bits(tiny_model(variant))


def wrap(folder, model_type, architecture, **outer):
    text = read_json(folder)
    edit_json(folder, **dict.fromkeys(text, ABSENT))
    edit_json(
        folder, model_type=model_type, architectures=[architecture], text_config=text, **outer
    )
    rename(folder, **{"": "language_model."})
    add_tensors(folder, "vision_tower.encoder.weight", "mm_projector.proj.0.weight")


def test_kimi_k25_has_its_quantisation_in_the_text_config(tmp_path):
    alone = checkpoint("w4a16-deepseek")
    folder = shutil.copytree(alone, tmp_path / "model")
    wrap(folder, "kimi_k25", "KimiK25ForConditionalGeneration")
    assert bits(folder) == bits(alone)
    # The config ignores lm_head, which is stored as language_model.lm_head.
    assert inspect(folder)["weight_bytes_by_part"] == inspect(alone)["weight_bytes_by_part"]


@pytest.mark.parametrize(
    ("variant", "model_type", "architecture"),
    [
        ("mistral", "mistral3", "Mistral3ForConditionalGeneration"),
        ("llama", "llava", "LlavaForConditionalGeneration"),
        ("llama", "idefics3", "Idefics3ForConditionalGeneration"),
    ],
)
def test_an_older_family_runs_in_a_wrapper(copy, variant, model_type, architecture):
    folder = copy(variant)
    wrap(folder, model_type, architecture)
    assert bits(folder) == bits(tiny_model(variant))
    assert inspect(folder)["model_type"] == model_type


@pytest.mark.parametrize(
    ("variant", "model_type", "more", "tensor"),
    [
        ("qwen2", "qwen2_vl", {"rope_scaling": {"type": "mrope"}}, "visual.merger.weight"),
        ("qwen2", "qwen2_5_vl", {}, "visual.merger.weight"),
        ("qwen2", "mimo", {}, "model.mtp_layers.0.input_proj.weight"),
        ("phi3", "phi3_v", {}, "model.vision_embed_tokens.glb_GN"),
        ("llama", "llava", {}, "model.mm_projector.0.weight"),
    ],
)
def test_a_relative_with_a_flat_config(copy, variant, model_type, more, tensor):
    folder = copy(variant)
    add_tensors(folder, tensor)
    assert_refused(folder, f"unexpected tensor {tensor}")
    edit_json(folder, model_type=model_type, **more)
    assert bits(folder) == bits(tiny_model(variant))


@pytest.mark.parametrize("name", [f"{INSIDE}layers.0.vision_gate.weight", "score.weight"])
def test_only_towers_are_skipped(copy, name):
    folder = copy("qwen3_5")
    add_tensors(folder, name)
    assert_refused(folder, f"unexpected tensor {name}")


def test_end_tokens_come_from_both_levels(copy):
    folder, greedy = copy("qwen3_vl"), {"temperature": 0, "max_tokens": 1}
    (folder / "generation_config.json").unlink()
    edit_json(folder, eos_token_id=[70, 71])
    edit_text(folder, eos_token_id=72)
    forced = [
        request([5], **greedy | {"max_tokens": 3}, allowed_token_ids=[t]) for t in (71, 72, 73)
    ]
    assert [len(result.tokens) for result in run(folder, forced)] == [1, 1, 3]


@pytest.mark.parametrize(("outer", "inner"), [(True, ABSENT), (ABSENT, True), (False, True)])
def test_either_level_may_tie_the_head(copy, outer, inner):
    folder = copy("qwen3_vl")
    edit_json(folder, tie_word_embeddings=outer)
    edit_text(folder, tie_word_embeddings=inner)
    assert bits(folder) == bits(tiny_model("qwen3_vl"))
    edit_json(folder, tie_word_embeddings=False)
    edit_text(folder, tie_word_embeddings=False)
    assert_refused(folder, "no tensor lm_head.weight")


@pytest.mark.parametrize("variant", ["qwen3_5", "gemma4", "gemma4-moe", "glm_moe_dsa", "mllama"])
def test_overrides_cut_layers_at_either_level(variant):
    folder, cut = tiny_model(variant), {"num_hidden_layers": 1}
    flat = bits(folder, hf_overrides=cut)
    assert flat == bits(folder, hf_overrides={"text_config": cut}) != bits(folder)


# Other spellings.

PUBLISHED_SPELLINGS = {
    "gemma3": {
        **dict.fromkeys(["rope_parameters", "layer_types", "hidden_activation"], ABSENT),
        **dict.fromkeys(["rms_norm_eps", "tie_word_embeddings"], ABSENT),
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
        "rope_theta": 5000.0,
        "rope_local_base_freq": 300.0,
        "sliding_window_pattern": 2,
    },
    "gemma4-moe": {
        "per_layer_config": ABSENT,
        "rope_parameters": ABSENT,
        "global_head_dim": 40,
        "num_global_key_value_heads": 1,
        "use_bidirectional_attention": "vision",
    },
    "qwen3_5": {
        "layer_types": ABSENT,
        "full_attention_interval": 2,
        "rope_parameters": ABSENT,
        "partial_rotary_factor": ABSENT,
        "rope_theta": 5000,
    },
    "llama4": {"no_rope_layers": [], "layer_types": ABSENT, "attn_temperature_tuning": 4},
    "minimax_m2": {
        "rope_parameters": ABSENT,
        "partial_rotary_factor": ABSENT,
        "rope_theta": 5000,
        "rotary_dim": 12,
    },
    "glm_moe_dsa": {"indexer_types": ABSENT, "index_topk_freq": 2, "index_skip_topk_offset": 1},
    "deepseek_v32": {"mlp_layer_types": ABSENT, "layer_types": ABSENT},
    "smollm3": {"no_rope_layers": ABSENT, "layer_types": ABSENT},
}


@pytest.mark.parametrize("variant", PUBLISHED_SPELLINGS)
def test_published_spellings(copy, variant):
    folder = copy(variant)
    edit_text(folder, **PUBLISHED_SPELLINGS[variant])
    assert bits(folder) == bits(tiny_model(variant))


@pytest.mark.parametrize(
    ("variant", "short", "spelt_out"),
    [
        (
            "qwen2_5_vl",
            {"rope_parameters": ABSENT, "rms_norm_eps": ABSENT},
            {"rope_theta": 1e6, "rms_norm_eps": 1e-5},
        ),
        (
            "llama4",
            {"attention_chunk_size": None, "layer_types": ABSENT},
            {"attention_chunk_size": 45, "layer_types": ["full_attention"] * 4},
        ),
        (
            "minicpm3",
            {"num_hidden_layers": 1, "scale_depth": None, "dim_model_base": None},
            {"scale_depth": 1, "dim_model_base": 64},
        ),
    ],
)
def test_absent_and_null_keys_mean_what_they_do_to_transformers(
    tmp_path, variant, short, spelt_out
):
    folder = config_only(tmp_path, tiny_model(variant) / "config.json")
    edit_text(folder, hidden_size=64, num_attention_heads=4, num_key_value_heads=2, **short)
    implied = bits(folder, load_format="dummy")
    edit_text(folder, **spelt_out)
    assert bits(folder, load_format="dummy") == implied


@pytest.mark.parametrize(
    ("model_type", "parameters", "length"),
    [("mistral", 7_241_732_096, 131072), ("qwen2", 12_049_846_272, 32768)],
)
def test_a_text_config_may_leave_out_every_size(tmp_path, model_type, parameters, length):
    (tmp_path / "config.json").write_text("{}")
    edit_json(tmp_path, model_type="llava", text_config={"model_type": model_type})
    report = inspect(tmp_path)
    assert (report["parameters"], report["max_position_embeddings"]) == (parameters, length)


def test_stacked_experts_may_lie_either_way_round(copy):
    folder = copy("qwen3_vl_moe")
    tensors = read_tensors(folder)
    for name in (name for name in tensors if ".experts." in name):
        turned = (
            np.frombuffer(tensors[name].data, "<u2").reshape(tensors[name].shape).swapaxes(1, 2)
        )
        tensors[name] = Tensor("BF16", list(turned.shape), turned.tobytes())
    write_tensors(folder, tensors)
    assert bits(folder) == bits(tiny_model("qwen3_vl_moe"))


def test_a_layer_that_borrows_a_cache_may_still_have_keys(copy):
    folder = copy("gemma4")
    add_tensors(folder, *(f"model.layers.5.self_attn.{n}.weight" for n in ("k_norm", "v_proj")))
    assert bits(folder) == bits(tiny_model("gemma4"))


def test_an_fp8_cache_takes_scales_under_any_prefix(copy):
    folder, fp8 = copy("gemma4_unified"), {"kv_cache_dtype": "fp8", "dtype": "float32"}
    scales = {f"model.layers.{i}.self_attn.{n}_scale": 0.3 for i in (0, 1) for n in "kv"}
    tensors = {name: Tensor("F32", [], np.float32(x).tobytes()) for name, x in scales.items()}
    write_tensors(folder, read_tensors(folder) | tensors)
    rename(folder, **{"model.": INSIDE})
    scoring = [request(range(3, 60), max_tokens=1, prompt_logprobs=-1, logprobs=-1)]
    exact, unscaled, scaled = (
        run(model, scoring, **options)[0].distributions()
        for model, options in [(folder, {}), (tiny_model("gemma4_unified"), fp8), (folder, fp8)]
    )
    assert np.abs(scaled - unscaled).mean() > 0
    assert np.abs(scaled - exact).mean() < 2 * np.abs(unscaled - exact).mean()


# Refusals. The folders have no weights.

BAD_CONFIGS = [
    ("gemma3", {"attn_logit_softcapping": 50.0}, ["attn_logit_softcapping"]),
    ("gemma3", {"use_bidirectional_attention": True}, ["use_bidirectional_attention"]),
    ("gemma3", {"model_type": "gemma2"}, ["text_config.model_type", "gemma2", "gemma3"]),
    ("gemma3", {"rope_parameters": {"rope_theta": 5}}, ["rope_parameters", "full_attention"]),
    ("gemma4", {"use_bidirectional_attention": "all"}, ["use_bidirectional_attention", "all"]),
    ("gemma4", {"num_kv_shared_layers": 5}, ["num_kv_shared_layers", "layer 1"]),
    ("gemma4", {"vocab_size_per_layer_input": 300}, ["vocab_size_per_layer_input"]),
    ("gemma4", {"per_layer_config": {"1": {"head_dim": 8}}}, ["different shapes"]),
    ("gemma4", {"per_layer_config": {"01": {"intermediate_size": 8}}}, ["sets intermediate_size"]),
    ("gemma4-moe", {"top_k_experts": 8}, ["top_k_experts (8)", "num_experts (7)"]),
    ("qwen3_5", {"attn_output_gate": False}, ["attn_output_gate"]),
    ("qwen3_5", {"output_gate_type": "sigmoid"}, ["output_gate_type"]),
    ("qwen3_5", {"linear_num_value_heads": 6}, ["linear_num_key_heads (4)"]),
    ("qwen3_5", {"layer_types": ["sliding_attention"] * 4}, ["sliding_attention"]),
    ("qwen3_next", {"model_type": "qwen4"}, ["qwen4", "nearest", "qwen3"]),
    ("qwen2", {"is_causal": False}, ["is_causal"]),
    ("mistral", {"rope_scaling": {"llama_4_scaling_beta": 0.1}}, ["llama_4_scaling_beta"]),
    ("granitemoehybrid", {"layer_types": ["mamba", "attention"]}, ["layer_types", "mamba"]),
    ("granite", {"logits_scaling": 0}, ["logits_scaling"]),
    ("minimax_m2", {"qk_norm_type": "per_head"}, ["qk_norm_type"]),
    ("minimax_m2", {"attn_type_list": [1, 0]}, ["attn_type_list"]),
    ("minimax_m2", {"shared_intermediate_size": 64}, ["shared_intermediate_size"]),
    ("llama4", {"no_rope_layers": [1]}, ["no_rope_layers", "4 layers"]),
    ("glm_moe_dsa", {"indexer_types": ["shared"] * 4}, ["indexer_types", "first layer"]),
    ("glm_moe_dsa", {"index_head_dim": 8}, ["index_head_dim (8)"]),
    ("deepseek_v32", {"q_lora_rank": None}, ["q_lora_rank"]),
    ("llama4", {"attention_chunk_size": 0}, ["attention_chunk_size"]),
    ("llama4", {"attention_chunk_size": None}, ["chunked_attention", "attention_chunk_size"]),
    ("llama4", {"moe_layers": [1, None]}, ["moe_layers"]),
    ("smollm3", {"sliding_window": None}, ["sliding_window"]),
    ("gemma3", {"sliding_window": None, "layer_types": ABSENT}, ["sliding_window"]),
    ("gemma3", {"rope_scaling": {"full_attention": {"factor": 8}}}, ["rope_scaling"]),
    ("gemma3", {"per_layer_config": {"0": {"sliding_window": 9}}}, ["per_layer_config"]),
    ("llama", {"per_layer_config": {"0": {"rms_norm_eps": 0.1}}}, ["per_layer_config"]),
    *(
        (variant, {"layer_types": ["full_attention", "sliding_attention"]}, ["layer_types"])
        for variant in ("llama", "granite", "glm4_moe", "minimax_m2", "deepseek_v32")
    ),
]


@pytest.mark.parametrize(
    ("variant", "changes", "words"), BAD_CONFIGS, ids=[f"{v}-{w[0]}" for v, _, w in BAD_CONFIGS]
)
def test_bad_config(tmp_path, variant, changes, words):
    folder = config_only(tmp_path, tiny_model(variant) / "config.json")
    edit_text(folder, **changes)
    assert_refused(folder, "config.json", *words)


def test_an_unknown_wrapper_is_refused_whatever_it_holds(tmp_path):
    folder = config_only(tmp_path, tiny_model("qwen3_vl") / "config.json")
    edit_json(folder, model_type="qwen3_omni")
    assert_refused(folder, '"qwen3_omni" is not supported', "nearest", "qwen3_moe")


# Sizes.


@pytest.mark.parametrize("variant", [name for name in NEWER if name != "mllama"])
def test_inspect_counts_the_text_models_parameters(variant):
    folder, towers = tiny_model(variant), ("vision", "visual", "multi_modal_projector", "connector")
    text = [t for name, t in read_tensors(folder).items() if not any(w in name for w in towers)]
    assert inspect(folder)["parameters"] == sum(math.prod(tensor.shape) for tensor in text)


SIZES = {
    "qwen3_5": {
        "kv_layers": 2,
        "recurrent_layers": 2,
        "state_bytes_per_sequence": 2 * 4 * (12 * 14 * 10 + 3 * (2 * 4 * 14 + 12 * 10)),
    },
    "gemma4": {"kv_layers": 4, "sliding_window": 45, "windowed_layers": 3, "full_head_dim": 40},
    "gemma4-moe": {"kv_heads": 2, "full_kv_heads": 1, "experts": 7, "experts_per_token": 3},
    "gemma3": {"max_position_embeddings": 2048, "rope": "linear", "windowed_layers": 2},
    "granitemoehybrid-fused": {"rope": "none", "experts": 5},
    "llama4": {"sliding_window": 0, "attention_chunk_size": 45, "windowed_layers": 2},
    "glm_moe_dsa": {"index_topk": 41, "latent_rank": 52, "recurrent_layers": 0},
}


@pytest.mark.parametrize("variant", SIZES)
def test_inspect_says_how_the_layers_remember(variant):
    assert inspect(tiny_model(variant)).items() >= SIZES[variant].items()


def test_the_most_layers_are_planned(tmp_path):
    """Work that grows with the square of the layers would take minutes."""
    folder, layers = config_only(tmp_path, tiny_model("llama4") / "config.json"), 2**16
    lists = {"layer_types": ABSENT, "no_rope_layers": [], "moe_layers": [0] * layers}
    edit_text(folder, num_hidden_layers=layers, no_rope_layer_interval=4, **lists)
    assert inspect(folder)["windowed_layers"] == layers * 3 // 4


def test_a_table_of_per_layer_inputs_is_not_active():
    report = inspect(tiny_model("gemma4"))
    assert report["parameters"] - report["active_parameters"] == 301 * 6 * 19


@pytest.mark.parametrize("variant", NEWER_FAMILIES)
def test_dummy_weights_give_finite_answers(tmp_path, variant):
    folder = config_only(tmp_path, tiny_model(variant) / "config.json")
    scoring = request(range(3, 60), max_tokens=2, prompt_logprobs=-1, logprobs=-1)
    assert np.isfinite(run(folder, [scoring], load_format="dummy")[0].distributions()).all()
