"""Checkpoints and configs as they come: sound ones load, and the rest are refused by name."""

import json
import re
import shutil
import struct
import subprocess
from decimal import Decimal

import pytest
from checkpoint_files import (
    ABSENT,
    WEIGHTS,
    Tensor,
    edit_json,
    join_file,
    read_json,
    read_tensors,
    split_file,
    write_tensors,
)
from library import refusal, request, run
from paths import DUNLIN, PUBLISHED, needs_published
from tiny import FAMILIES, YARN, cached, rope, tiny_model

SHARDED = "llama-llama3-tied-sharded"
INDEX = "model.safetensors.index.json"
EMBEDDING, HEAD, NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 269060552\n"


@pytest.fixture
def copy(tmp_path):
    return lambda variant="llama": shutil.copytree(tiny_model(variant), tmp_path / variant)


def bits(folder, **options):
    """What the model says to a prompt that passes every window and original context."""
    scoring = request(range(3, 123), seed=0, max_tokens=2, logprobs=4, prompt_logprobs=4)
    return run(folder, [scoring], threads=options.pop("threads", 1), **options)[0].bits()


def assert_refused(folder, *words, **options):
    message = refusal(folder, **options)
    # The folder is named after the test, whose name may hold the words.
    assert all(word in message.replace(str(folder), "") for word in words), message
    return message


def dunlin(*arguments):
    done = subprocess.run(
        [DUNLIN, *arguments], input=b"", capture_output=True, timeout=60, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


def inspect(folder, *flags):
    return json.loads(dunlin("inspect", folder, "--json", *flags).stdout)


def loading_log(folder, *flags):
    """What --verbose says about each tensor."""
    log = dunlin("run", folder, "Hi", "--max-tokens", "1", "--verbose", *flags).stderr.decode()
    return dict(re.findall(r"((?:model|lm_head)\.\S+) (\[.*)", log))


# Damaged files.


@pytest.mark.parametrize("kept", [0, 5, 8, 100, 50_000, -1])
def test_truncated_file(copy, kept):
    path = copy() / WEIGHTS
    path.write_bytes(path.read_bytes()[:kept])
    assert_refused(path.parent, WEIGHTS, "truncated", "download it again")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS_POINTER.encode(), "git lfs pull"),
        (b"<!DOCTYPE html><title>Sign in</title>", "not a safetensors file"),
        (struct.pack("<Q", 2**64 - 4) + b"{}", "not a safetensors file"),
        (struct.pack("<Q", 0), "not valid JSON"),
        (struct.pack("<Q", 2) + b"[]", "not valid JSON"),
        (struct.pack("<Q", 5) + b'{"a":', "not valid JSON"),
        (struct.pack("<Q", 7) + b'{"a":1}', "tensor a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_something_else_in_place_of_weights(copy, content, cause):
    folder = copy()
    (folder / WEIGHTS).write_bytes(content)
    assert_refused(folder, WEIGHTS, cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dtype": "BF17"}, "BF17"),
        ({"dtype": "F32"}, "360 bytes"),
        ({"dtype": "I16"}, "I16"),
        ({"shape": [91]}, "182 bytes"),
        ({"shape": [-90]}, "bad shape"),
        ({"shape": [90] + [1] * 100}, "bad shape"),
        ({"shape": [2**62, 2**62, 90]}, "offsets span 180"),
        ({"shape": [45, 2]}, "[45, 2], but config.json calls for [90]"),
        ({"data_offsets": [180, 0]}, "data_offsets"),
        ({"data_offsets": None}, "data_offsets"),
        ({"data_offsets": [2**63 - 181, 2**63 - 1]}, "starts at byte"),
    ],
    ids=str,
)
def test_inconsistent_header(copy, change, cause):
    path = copy() / WEIGHTS
    header, data = split_file(path)
    join_file(path, {**header, NORM: {**header[NORM], **change}}, data)
    assert_refused(path.parent, WEIGHTS, NORM, cause)


def test_overlapping_tensors_and_trailing_bytes(copy):
    path = copy() / WEIGHTS
    header, data = split_file(path)
    join_file(path, {**header, HEAD: header[EMBEDDING]}, data)
    assert_refused(path.parent, WEIGHTS, "starts at byte")
    join_file(path, header, data + b"\0")
    assert_refused(path.parent, WEIGHTS, "inconsistent")


def test_the_index_decides_between_copies_of_a_tensor(copy):
    folder = copy(SHARDED)
    places = read_json(folder, INDEX)["weight_map"]
    for name in (NORM, EMBEDDING):
        tensor = read_tensors(folder, places[name])[name]
        stale = tensor._replace(data=bytes(len(tensor.data)))
        for other in set(places.values()) - {places[name]}:
            write_tensors(folder, {**read_tensors(folder, other), name: stale}, other)
    assert bits(folder) == bits(tiny_model(SHARDED))


def test_damaged_shards(copy):
    folder = copy(SHARDED)
    places = read_json(folder, INDEX)["weight_map"]
    home = places[NORM]
    other = next(name for name in places.values() if name != home)
    for shard in (home, other):
        unlisted = {**read_tensors(folder, shard), "unlisted": read_tensors(folder, home)[NORM]}
        write_tensors(folder, unlisted, shard)
    assert_refused(folder, "unlisted", home, other)
    (folder / other).unlink()
    assert_refused(folder, other, "No such file")
    for place in (f"../{SHARDED}/{home}", str(folder / home), 5):
        edit_json(folder, INDEX, weight_map={NORM: place})
        assert_refused(folder, INDEX, "inside the folder")
    edit_json(folder, INDEX, weight_map=ABSENT)
    assert_refused(folder, INDEX, "weight_map")
    (folder / INDEX).unlink()
    assert_refused(folder, "its index")


@pytest.mark.parametrize("with_config", [True, False])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("model-Q4_K_M.gguf", "not a GGUF file"),
        ("pytorch_model.bin", "pickle"),
        ("consolidated.00.pth", "pickle"),
        ("README.md", "no weights"),
    ],
)
def test_folder_without_safetensors(copy, name, cause, with_config):
    folder = copy()
    (folder / WEIGHTS).rename(folder / name)
    if not with_config:
        (folder / "config.json").unlink()
    assert_refused(folder, cause)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"a": 1,\n"b" 2}', "line 2"),
        (LFS_POINTER.encode(), "git lfs pull"),
        ("{}".encode("utf-16"), "UTF-16"),
    ],
    ids=["empty", "syntax", "pointer", "utf-16"],
)
def test_unreadable_json(copy, name, content, cause):
    folder = copy()
    (folder / name).write_bytes(content)
    assert_refused(folder, name, cause)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_missing_file(copy, name):
    folder = copy()
    (folder / name).unlink()
    assert_refused(folder, name)


def test_byte_order_marks_and_crlf_are_ordinary(copy):
    folder = copy(SHARDED)
    for path in folder.glob("*.json"):
        text = json.dumps(read_json(folder, path.name), indent=2) + "\n"
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert bits(folder) == bits(tiny_model(SHARDED))


# Tensors that do not match the config.


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        ("llama", HEAD),
        ("llama", "model.layers.1.mlp.up_proj.weight"),
        ("qwen2", "model.layers.0.self_attn.k_proj.bias"),
        ("qwen3", "model.layers.1.self_attn.q_norm.weight"),
        ("phi3", "model.layers.0.self_attn.qkv_proj.weight"),
        ("qwen3_moe", "model.layers.1.mlp.experts.6.down_proj.weight"),
        ("mixtral", "model.layers.0.block_sparse_moe.experts.2.w3.weight"),
        ("mixtral-fused", "model.layers.1.mlp.experts.down_proj"),
        ("deepseek_v3", "model.layers.2.mlp.gate.e_score_correction_bias"),
        ("deepseek_v3", "model.layers.0.self_attn.kv_b_proj.weight"),
        ("gpt_oss", "model.layers.2.self_attn.sinks"),
    ],
)
def test_misshapen_or_missing_tensor(copy, variant, name):
    folder = copy(variant)
    tensors = read_tensors(folder)
    dtype, shape, data = tensors.pop(name)
    doubled = [2 * shape[0], *shape[1:]]
    write_tensors(folder, {**tensors, name: Tensor(dtype, doubled, data * 2)})
    assert_refused(folder, name, str(doubled), str(shape))
    write_tensors(folder, tensors)
    assert_refused(folder, f"no tensor {name}")


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        ("llama", "score.weight"),
        ("llama", "model.layers.0.self_attn.q_proj.bias"),
        ("llama", "model.layers.2.input_layernorm.weight"),
        ("qwen3_moe", "model.layers.1.mlp.experts.7.up_proj.weight"),
        ("deepseek_v3", "model.layers.0.self_attn.indexer.wk.weight"),
    ],
)
def test_unexpected_tensor(copy, variant, name):
    folder = copy(variant)
    tensors = read_tensors(folder)
    write_tensors(folder, {**tensors, name: tensors[NORM]})
    assert_refused(folder, f"unexpected tensor {name}")


def test_verbose_accounts_for_every_tensor(copy):
    folder, stale = copy(), "model.layers.0.self_attn.rotary_emb.inv_freq"
    tensors = {**read_tensors(folder), stale: Tensor("F32", [11], bytes(44))}
    write_tensors(folder, tensors)
    log = loading_log(folder)
    assert log.keys() == tensors.keys()
    for name, (dtype, shape, data) in tensors.items():
        assert log[name].startswith(f"{shape} {dtype}, {len(data)} bytes")
        assert ("skipped" in log[name]) == (name == stale)
    assert bits(folder) == bits(tiny_model())


def test_tied_config_with_a_stored_head(copy):
    folder = copy()
    tensors = read_tensors(folder)
    edit_json(folder, tie_word_embeddings=True)
    assert bits(folder) == bits(tiny_model()), "a head that differs wins, as in transformers"

    write_tensors(folder, {**tensors, HEAD: tensors[EMBEDDING]})
    tied = bits(folder, hf_overrides={"tie_word_embeddings": False})
    assert bits(folder) == tied != bits(tiny_model())
    assert "skipped" in loading_log(folder)[HEAD]
    for dropped in (HEAD, EMBEDDING):
        both = {**tensors, HEAD: tensors[EMBEDDING]}
        write_tensors(folder, {name: both[name] for name in both if name != dropped})
        assert bits(folder) == tied


# Layers that are not run.


@pytest.mark.parametrize("variant", ["llama", "qwen2", "deepseek_v3", "gpt_oss"])
def test_overrides_cut_layers(copy, variant):
    folder = copy(variant)
    config = read_json(folder)
    kept = config["num_hidden_layers"] - 1
    cut = bits(folder, hf_overrides={"num_hidden_layers": kept})

    types = config["layer_types"][:kept] if "layer_types" in config else ABSENT
    edit_json(folder, num_hidden_layers=kept, layer_types=types)
    # Only an override cuts. In config.json, too few layers contradict the tensors.
    assert_refused(folder, f"unexpected tensor model.layers.{kept}.")
    tensors = read_tensors(folder)
    write_tensors(folder, {k: v for k, v in tensors.items() if f"layers.{kept}." not in k})
    assert bits(folder) == cut != bits(tiny_model(variant))


def add_prediction_layer(folder):
    tensors = read_tensors(folder)
    layer = {k.split(".", 3)[3]: v for k, v in tensors.items() if k.startswith("model.layers.2.")}
    layer |= {f"{name}.weight": tensors[NORM] for name in ("enorm", "hnorm", "shared_head.norm")}
    layer |= {"embed_tokens.weight": tensors[EMBEDDING], "shared_head.head.weight": tensors[HEAD]}
    layer["eh_proj.weight"] = Tensor("BF16", [90, 180], bytes(2 * 90 * 180))
    write_tensors(folder, tensors | {f"model.layers.3.{k}": v for k, v in layer.items()})


@pytest.mark.parametrize("announced", [1, 0, ABSENT], ids=["1", "0", "absent"])
def test_prediction_layer_is_skipped(copy, announced):
    folder = copy("deepseek_v3")
    edit_json(folder, num_nextn_predict_layers=announced)
    expected = bits(folder)
    add_prediction_layer(folder)
    assert bits(folder) == expected
    assert_refused(
        folder, "unexpected tensor model.layers.3.", hf_overrides={"num_hidden_layers": 4}
    )


def test_a_cut_layer_is_never_taken_for_the_prediction_layer(copy):
    folder = copy("deepseek_v3")
    add_prediction_layer(folder)
    log = loading_log(folder, "--hf-overrides", '{"num_hidden_layers": 2}')
    assert log.keys() == read_tensors(folder).keys()
    for name, line in log.items():
        assert ("hf_overrides" in line) == name.startswith("model.layers.2."), line
        assert ("multi-token-prediction" in line) == name.startswith("model.layers.3."), line


# Configs.


def longrope(**changes):
    factors = {"short_factor": [1] * 36, "long_factor": [2] * 36}
    return rope("longrope", partial_rotary_factor=0.75, **{**factors, **changes})


BAD_CONFIGS = [
    ("llama", {"model_type": "mamba"}, ["model_type", "mamba", "llama"]),
    ("llama", {"model_type": ABSENT}, ["model_type"]),
    ("llama", {"architectures": ["LlamaForQuestionAnswering"]}, ["QuestionAnswering"]),
    ("llama", {"hidden_act": "xielu"}, ["hidden_act", "xielu", "silu"]),
    ("llama", rope("dynamic", factor=2), ["rope_type", "dynamic", "yarn"]),
    ("llama", {"rope_scaling": {"type": "su"}}, ["rope_scaling", "su"]),
    ("llama", rope("linear"), ["factor is missing"]),
    ("llama", rope("llama3", factor=8), ["low_freq_factor"]),
    ("llama", rope("yarn", factor=-1), ["factor", "-1"]),
    ("llama", {"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
    ("llama", {"quantization_config": {"quant_method": "bitsandbytes"}}, ["bitsandbytes"]),
    ("llama", {"hidden_size": ABSENT}, ["hidden_size is missing"]),
    ("llama", {"hidden_size": "90"}, ["hidden_size", "integer"]),
    ("llama", {"vocab_size": 2**40}, ["vocab_size"]),
    ("llama", {"num_hidden_layers": 0}, ["num_hidden_layers"]),
    ("llama", {"num_hidden_layers": 3}, ["no tensor model.layers.2."]),
    ("llama", {"num_attention_heads": 0}, ["num_attention_heads"]),
    ("llama", {"num_key_value_heads": 4}, ["num_key_value_heads", "divide"]),
    ("llama", {"head_dim": 21}, ["head_dim"]),
    ("llama", {"rms_norm_eps": float("nan")}, ["rms_norm_eps"]),
    ("qwen2", {"layer_types": ["full_attention"]}, ["layer_types", "5 layers"]),
    ("qwen2", {"layer_types": ["linear_attention"] * 5}, ["linear_attention"]),
    ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 64}}, ["dual_chunk_attention"]),
    ("phi3", longrope(short_factor=[1] * 48), ["short_factor", "48", "36"]),
    ("phi3", longrope(long_factor=None), ["long_factor is missing"]),
    ("phi3", longrope(long_factor=[0] * 36), ["long_factor", "positive"]),
    ("qwen3_moe", {"num_experts_per_tok": 8}, ["num_experts_per_tok (8)", "(7)"]),
    ("mixtral", {"num_experts_per_tok": 6}, ["num_experts_per_tok (6)", "num_local_experts (5)"]),
    ("mixtral", {"num_local_experts": 6}, ["gate.weight", "[5, 90]", "[6, 90]"]),
    ("gpt_oss", {"sliding_window": None}, ["sliding_window"]),
    ("deepseek_v2", {"norm_topk_prob": True}, ["norm_topk_prob"]),
    ("deepseek_v3", {"num_experts_per_tok": 13}, ["num_experts_per_tok", "n_routed_experts"]),
    ("deepseek_v3", {"n_group": 5}, ["n_group (5)", "(12)"]),
    ("deepseek_v3", {"n_group": 12, "topk_group": 6}, ["n_group", "at least 2"]),
    ("deepseek_v3", {"topk_group": 5}, ["topk_group (5)"]),
    ("deepseek_v3", {"topk_group": 1, "num_experts_per_tok": 4}, ["topk_group (1)"]),
    ("deepseek_v3", {"scoring_func": "tanh"}, ["scoring_func", "tanh"]),
    ("deepseek_v3", {"topk_method": "lottery"}, ["topk_method", "lottery"]),
    ("deepseek_v3", {"model_type": "deepseek_v4"}, ["deepseek_v4", "nearest", "deepseek_v32"]),
    ("deepseek_v3", {"architectures": ["DeepseekV4ForCausalLM"]}, ["DeepseekV4ForCausalLM"]),
    ("deepseek_v3", {"index_topk": 2048}, ["index_topk", "sparse attention"]),
]


@pytest.mark.parametrize(
    ("variant", "changes", "words"), BAD_CONFIGS, ids=[f"{v}-{w[0]}" for v, _, w in BAD_CONFIGS]
)
def test_bad_config(copy, variant, changes, words):
    folder = copy(variant)
    edit_json(folder, **changes)
    assert_refused(folder, "config.json", *words)


@pytest.mark.parametrize("kind", ["su", "yarn", "longrope"])
@pytest.mark.parametrize("nested_share", [False, True])
def test_older_phi3_spellings(copy, kind, nested_share):
    folder = copy("phi3")
    new = read_json(folder)["rope_parameters"]
    scaling = {"type": kind, **{key: new[key] for key in ("short_factor", "long_factor")}}
    edit_json(
        folder,
        rope_parameters=ABSENT,
        rope_theta=new["rope_theta"],
        rope_scaling=scaling | ({"partial_rotary_factor": 0.75} if nested_share else {}),
        partial_rotary_factor=ABSENT if nested_share else 0.75,
    )
    assert bits(folder) == bits(tiny_model("phi3"))


def test_empty_rope_scaling_leaves_rope_parameters_in_force(copy):
    folder = copy("gpt_oss")
    edit_json(folder, rope_scaling={})
    assert bits(folder) == bits(tiny_model("gpt_oss"))


@pytest.mark.parametrize("variant", ["qwen3", "gpt_oss"], ids=["version4", "version5"])
@pytest.mark.parametrize(
    ("overrides", "meaning"),
    [
        (rope("linear", factor=3), rope("linear", factor=3)),
        ({"rope_scaling": {"type": "linear", "factor": 3}}, rope("linear", factor=3)),
        ({"rope_scaling": None}, rope("default")),
        ({"rope_theta": 700}, rope("yarn", **YARN, rope_theta=700)),
    ],
    ids=["parameters", "scaling", "no-scaling", "theta"],
)
def test_rope_overrides_win_in_either_spelling(copy, variant, overrides, meaning):
    folder = copy(variant)
    overridden = bits(folder, hf_overrides=overrides)
    assert overridden != bits(folder)
    parameters = {**meaning["rope_parameters"], "truncate": variant != "gpt_oss"}
    edit_json(folder, rope_theta=ABSENT, rope_scaling=ABSENT, rope_parameters=parameters)
    assert overridden == bits(folder)


@pytest.mark.parametrize(
    "option",
    [
        {"dtpye": "float32"},
        {"dtype": "int4"},
        {"mla": "folded"},
        {"threads": 0},
        {"load_format": "tensorizer"},
        {"hf_overrides": "{}"},
        {"max_model_len": 0},
        {"max_num_batched_tokens": 0},
        {"generation_config": "no-such-folder"},
    ],
    ids=str,
)
def test_bad_model_option(option):
    assert_refused(tiny_model(), *option, **option)


# Memory. These folders have no weights, so the refusal comes before loading.


def config_only(folder, source):
    shutil.copyfile(source, folder / "config.json")
    return folder


@pytest.mark.parametrize("size", [2**20, 2**24])
def test_model_too_large_for_memory(tmp_path, size):
    folder = config_only(tmp_path, tiny_model() / "config.json")
    edit_json(folder, hidden_size=size, intermediate_size=size, head_dim=size)
    message = refusal(folder)
    needed, available = re.search(r"needs ([\d.]+) GB.* but ([\d.]+) GB", message).groups()
    assert float(needed) > 3 * size * size * 2 / 1e9 > float(available) > 0
    assert inspect(folder)["fits"] is False


def test_context_too_large(tmp_path):
    folder = config_only(tmp_path, tiny_model() / "config.json")
    assert_refused(folder, "max_model_len", "2049", "2048", max_model_len=2049)
    assert_refused(folder, "kv_cache_memory_bytes", "GB is available", kv_cache_memory_bytes=2**55)
    assert_refused(folder, "kv_cache_memory_bytes", kv_cache_memory_bytes=1)

    pool = 640 * inspect(folder)["kv_bytes_per_token"]
    words = ["2000 tokens", "kv_cache_memory_bytes", "lower max_model_len"]
    message = assert_refused(folder, *words, max_model_len=2000, kv_cache_memory_bytes=pool)
    room = int(re.search(r"holds (\d+) tokens", message)[1])
    [result] = run(tiny_model(), [request([5] * (room - 1))], kv_cache_memory_bytes=pool)
    assert result.stats["model"]["max_model_len"] == room and len(result.tokens) == 1

    edit_json(folder, max_position_embeddings=2**24, num_hidden_layers=4000)
    words = ["16777216 tokens needs", "memory has room for", "lower max_model_len"]
    assert_refused(folder, *words, max_model_len=2**24, max_num_seqs=1)


# Dummy weights.


@pytest.mark.parametrize("variant", [*FAMILIES, "llama-linear-biased-f16"])
def test_dummy_weights_need_only_a_config_and_follow_the_seed(tmp_path, variant):
    folder = config_only(tmp_path, tiny_model(variant) / "config.json")
    first = bits(folder, load_format="dummy")
    assert first == bits(folder, load_format="dummy", seed=0, threads=2)
    assert first != bits(folder, load_format="dummy", seed=1)


def test_text_options_need_a_tokenizer(tmp_path):
    folder = config_only(tmp_path, tiny_model() / "config.json")
    requests = [request([5], stop="x"), request([5], bad_words=["x"])]
    assert [r.field for r in run(folder, requests, load_format="dummy")] == ["stop", "bad_words"]


# Published configs: billions of parameters in all and per token, as the makers round them.

PUBLISHED_SIZES = {
    "deepseek-v2-lite": ("15.7", "2.4"),
    "deepseek-v3": ("671", "37"),
    "gpt-oss-20b": ("20.9", "3.6"),
    "kimi-k2": ("1e3", "32"),
    "llama-3.1-70b": ("70.6", None),
    "llama-3.2-1b": ("1.24", None),
    "mistral-7b": ("7.24", None),
    "phi-3": ("3.8", None),
    "qwen2.5-0.5b": ("0.49", None),
    "qwen3-0.6b": ("0.6", None),
    "qwen3-30b-a3b-fp8": ("30.5", "3.3"),
    "qwen3-8b-fp8": ("8.2", None),
}
CONFIGS = sorted((PUBLISHED / "configs").glob("*.json"))


def write_parameter_counts(folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    counts = {}
    for path in CONFIGS:
        settings = json.loads(path.read_text())
        for key in ("quantization_config", "auto_map"):
            settings.pop(key, None)
        model_type = settings.pop("model_type").replace("kimi_k2", "deepseek_v3")
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings))
        tensors = {id(tensor): tensor for tensor in model.state_dict(keep_vars=True).values()}
        counts[path.stem] = sum(tensor.numel() for tensor in tensors.values())
    (folder / "counts.json").write_text(json.dumps(counts))


def last_digit(figure):
    return 10.0 ** Decimal(figure).as_tuple().exponent


@needs_published
@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_inspect_counts_published_parameters(tmp_path, path):
    report = inspect(config_only(tmp_path, path))
    counts = cached("parameter-counts", write_parameter_counts, __file__, *CONFIGS)
    assert report["parameters"] == read_json(counts, "counts.json")[path.stem]
    total, active = PUBLISHED_SIZES.get(path.stem, (None, None))
    if total:
        assert abs(report["parameters"] / 1e9 - float(total)) <= last_digit(total) / 2
    if active:
        # Some makers count the embedding as active, and some round down.
        embedding = report["vocab_size"] * report["hidden_size"]
        figures = [(report["active_parameters"] + extra) / 1e9 for extra in (0, embedding)]
        assert min(abs(figure - float(active)) for figure in figures) < last_digit(active)
    assert 0 < report["bytes_read_per_token"] <= report["weight_bytes"]


@needs_published
def test_inspect_sizes_the_latent_cache(tmp_path):
    report = inspect(config_only(tmp_path, PUBLISHED / "configs" / "deepseek-v3.json"))
    assert (report["kv_format"], report["kv_bytes_per_token"]) == ("bf16", 70_272)
    assert round(report["active_parameters"] / 1e9) == 37
