"""GGUF files: their parts, tokenizers, names on the hub, and damage. test_parity.py has their
families and types."""

import json
import os
import shutil
import struct
import subprocess
import sys
import unicodedata
from unittest.mock import patch

import gguf
import numpy as np
import pytest
import tokenizer_tools as tools
from cli_helpers import dunlin
from gguf_files import (
    MODELS,
    checkpoint,
    llama_cpp,
    load_dequantized,
    read,
    reference,
    tokenizer_keys,
    write,
)
from hub_client import INVALID, NOT_FOUND, REPO, Client, contents
from library import refusal, request, run
from mock_hub import MockHub
from parity import log_softmax
from paths import BINDING_VARIABLES
from quantized import PROMPT, scores
from tiny import VARIANTS, build_model, tiny_model

FAMILY = "gguf-qwen2"
UP = "blk.0.ffn_up.weight"


def inspect(model, *words, **env):
    return json.loads(dunlin("inspect", model, "--json", *words, **env).stdout)


def changed(folder, keys=(), tensors=(), name="model.gguf", **splitting):
    """A copy of a tiny file. None takes a key or a tensor out."""
    old_keys, old_tensors = read(checkpoint(FAMILY))
    kept = {key: value for key, value in (old_tensors | dict(tensors)).items() if value}
    return write(folder / name, old_keys | dict(keys), kept, **splitting)


def answers(model, **options):
    return scores(model, [PROMPT[:9]], **options)


def test_parts_folders_tags_and_a_file_without_an_ending_give_the_same_bits(tmp_path):
    expected = answers(checkpoint(FAMILY))
    changed(tmp_path, name="tiny-Q4_K_M.gguf", split_max_tensors=10, small_first_shard=True)
    parts = sorted(tmp_path.iterdir())
    (tmp_path / "mmproj-F16.gguf").touch()
    shutil.copy(checkpoint(FAMILY), tmp_path / "sha256-0a")
    assert len(parts) == 4
    for model in (parts[0], parts[2], tmp_path, f"{tmp_path}:q4_k_m", tmp_path / "sha256-0a"):
        assert np.array_equal(answers(model), expected)
    parts[3].unlink()
    assert f"cannot open {parts[3]}" in refusal(parts[0])
    assert "name must end in -00002-of-00004.gguf" in refusal(parts[1].rename(tmp_path / "a.gguf"))
    assert "They are a, tiny-Q4_K_M" in refusal(tmp_path)


def test_parts_that_leave_a_tensor_out_are_refused(tmp_path):
    keys, tensors = read(checkpoint())
    head = {"output.weight": tensors.pop("output.weight")}
    write(tmp_path / "a.gguf", keys, tensors | head, split_max_tensors=20)
    write(tmp_path / "b.gguf", keys, tensors, split_max_tensors=20)
    last = (tmp_path / "b-00002-of-00002.gguf").replace(tmp_path / "a-00002-of-00002.gguf")
    assert f"the parts hold {len(tensors)} tensors" in refusal(last)


def test_an_adapter_gives_the_answers_of_its_merged_weights(tmp_path):
    import torch
    from peft import LoraConfig, get_peft_model

    with patch.dict(VARIANTS, MODELS):
        model = build_model("gguf-llama")
    with torch.no_grad():
        load_dequantized(model, "llama", checkpoint())
    settings = LoraConfig(r=4, init_lora_weights=False, target_modules="all-linear")
    adapted = get_peft_model(model, settings)
    adapted.save_pretrained(tmp_path)
    asked = request(PROMPT, prompt_logprobs=-1, logprobs=-1, max_tokens=1, lora_name="a")
    modules = [{"name": "a", "path": str(tmp_path)}]
    (result,) = run(checkpoint(), [asked], lora_modules=modules, dtype="float32")
    assert np.abs(result.distributions() - log_softmax(adapted, PROMPT)).max() < 1e-3


def test_any_batch_gives_the_same_bits():
    asked = [request(PROMPT[:n], prompt_logprobs=3, max_tokens=3, temperature=0) for n in (70, 5)]
    together = run(checkpoint(), asked)
    apart = run(checkpoint(), asked, max_num_seqs=1, max_num_batched_tokens=4, threads=1)
    assert [each.bits() for each in together] == [each.bits() for each in apart]


@pytest.mark.device("cpu")
def test_inspect_sizes_the_weights_near_their_stored_size():
    report = inspect(checkpoint())
    loaded = run(checkpoint(), [request([1], max_tokens=1)])[0].stats["model"]
    assert report["runnable"] and report["weight_bytes"] == loaded["weight_bytes"]
    assert report["weight_bytes"] < 1.05 * checkpoint().stat().st_size


def test_options_for_weights():
    assert np.isfinite(answers(checkpoint(), load_format="dummy")).all()
    named = answers(checkpoint(FAMILY), load_format="gguf", quantization="gguf", dtype="float32")
    assert np.abs(named - reference(FAMILY)[:9]).max() < 1e-3
    assert "already quantised with gguf" in refusal(checkpoint(FAMILY), quantization="int8")
    assert inspect(checkpoint("gguf-qwen2:F16"), "--quantization=int8")["weight_format"] == "int8"


@pytest.mark.heavy  # Python cannot load a sanitized library
def test_a_draft_and_python(tmp_path):
    asked = [request(PROMPT[:9], max_tokens=8, temperature=0, ignore_eos=True)]
    draft = {"model": str(checkpoint(FAMILY)), "num_speculative_tokens": 2}
    tokens = run(checkpoint(), asked)[0].tokens
    assert run(checkpoint(), asked, speculative_config=draft)[0].tokens == tokens
    program = f"""
from dunlin import LLM
tokenizer = LLM({str(checkpoint())!r}).get_tokenizer()
chat = [dict(role="user", content="Hi")]
print(tokenizer.eos_token, tokenizer.apply_chat_template(chat, tokenize=False))
"""
    said = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | BINDING_VARIABLES
    )
    assert said == b"<|im_end|> <|im_start|>user\nHi<|im_end|>\n\n"


# Tokenizers

SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
ENDINGS, LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# As the models' own tokenizer.json has them.
PATTERNS = {
    "llama-bpe": rf"{ENDINGS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*{SPACES}",
    "qwen2": rf"{ENDINGS}|{LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*{SPACES}",
    "tekken": rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{SPACES}",
    "gpt-4o": rf"{LEAD}{UPPER}*{LOWER}+{ENDINGS}?|{LEAD}{UPPER}+{LOWER}*{ENDINGS}?|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{SPACES}",
}
SPLITTINGS = {
    "gpt-2": tools.spell_bytes(regex=True),
    "smollm": tools.in_order(
        tools.step("Digits", individual_digits=True), tools.spell_bytes(regex=True)
    ),
    **{k: tools.in_order(tools.split(v), tools.spell_bytes()) for k, v in PATTERNS.items()},
}


@pytest.mark.parametrize("pre", SPLITTINGS)
def test_byte_level_ids_equal_those_of_tokenizers(pre, tmp_path):
    description = tools.byte_level(
        pre_tokenizer=SPLITTINGS[pre],
        normalizer=tools.step("NFC") if pre == "qwen2" else None,
        added_tokens=tools.added_tokens(tools.added("<s>", special=True), tools.added("<think>")),
    )
    description["model"]["ignore_merges"] = adds_bos = pre in ("llama-bpe", "tekken")
    theirs = tools.save(tmp_path, description)
    bos = theirs.token_to_id("<s>")
    keys = tokenizer_keys(description, pre) | {"tokenizer.ggml.bos_token_id": bos}
    path = write(tmp_path / "a.gguf", keys)
    ids = tools.check_ids(path, theirs, tools.make_texts(200, ["<s>", "<think>"]), special=False)
    tools.check_decoding(path, theirs, ids[:40])
    assert tools.encode(path, [""]) == [[bos] * adds_bos]
    write(path, keys | {"tokenizer.ggml.add_bos_token": not adds_bos})
    assert tools.encode(path, [""]) == [[bos] * (not adds_bos)]


@pytest.mark.parametrize("adds_space", [True, False])
def test_sentencepiece_ids_equal_those_of_transformers_conversion(adds_space, tmp_path):
    from transformers.tokenization_utils_base import generate_merges

    spaces = [tools.step("Prepend", prepend="▁")] * adds_space + [tools.replace(" ", "▁")]
    description = tools.byte_fallback(normalizer=tools.step("Sequence", normalizers=spaces))
    vocabulary = description["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = [2 if t == "<unk>" else 6 if t[:3] == "<0x" and len(t) == 6 else 1 for t in tokens]
    ranks = np.random.default_rng(0).permutation(len(tokens))
    score_of = {token: -float(rank) for token, rank in zip(tokens, ranks, strict=True)}
    normal = {t: vocabulary[t] for t, kind in zip(tokens, kinds, strict=True) if kind == 1}
    merges = generate_merges(normal, {token: score_of[token] for token in normal})
    # Between the splits of one token, published files go by the left one's id.
    merges.sort(key=lambda pair: (-score_of["".join(pair)], vocabulary[pair[0]]))
    description["model"]["merges"] = merges
    description["added_tokens"] = tools.added_tokens(tools.added("<s>", special=True))
    keys = {
        "model": "llama",
        "tokens": [*tokens, "<s>"],
        "scores": [*score_of.values(), 0.0],
        "token_type": [*kinds, 3],
        "unknown_token_id": vocabulary["<unk>"],
        "bos_token_id": len(tokens),
        "eos_token_id": len(tokens),
        "add_space_prefix": adds_space,
    }
    path = write(tmp_path / "a.gguf", {f"tokenizer.ggml.{k}": value for k, value in keys.items()})
    theirs = tools.save(tmp_path, description)
    tools.check_ids(path, theirs, tools.make_texts(200, ["<s>"]), special=False)
    (ids,) = tools.encode(path, [" Hi 𔘀"], special=False)
    assert "".join(tools.stream(path, [{"ids": ids, "skip": False}])[0]) == " Hi 𔘀"


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["llama-spm", "llama-bpe", "phi-3", "qwen2", "qwen35", "gpt-2", "starcoder", "gemma-4"]
)
def test_published_vocabularies_give_the_ids_that_llama_cpp_expects(name):
    path = llama_cpp("source") / f"models/ggml-vocab-{name}.gguf"
    separator = "\n__ggml_vocab_test__\n"
    text = path.with_suffix(".gguf.inp").read_bytes().decode()
    texts = text.removesuffix(separator).split(separator)
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    for text, ids, line in zip(texts, tools.encode(path, texts, False), lines, strict=True):
        # llama.cpp leaves out the normalising that Qwen's own tokenizers do.
        assert ids == list(map(int, line.split())) or not unicodedata.is_normalized("NFC", text)


@pytest.mark.parametrize(
    ("marker", "beside", "ends"),
    [("<|eot_id|>", "a b", True), ("<|end|>", "a b", True), ("<|end|>", "<|return|>", False)],
)
def test_end_tokens_are_known_by_their_texts(marker, beside, ends, tmp_path):
    keys, _ = read(checkpoint(FAMILY))
    keys["tokenizer.ggml.tokens"][:2] = [marker, beside]
    asked = request([5], max_tokens=3, allowed_token_ids=[0])
    assert len(run(changed(tmp_path, keys), [asked])[0].tokens) == (1 if ends else 3)


def test_the_files_sampling_settings_are_the_defaults(tmp_path):
    path = changed(tmp_path, {"general.sampling.top_k": 1, "general.sampling.temp": 2.0})
    greedy, usual = (request([5], max_tokens=8, **more) for more in ({"temperature": 0}, {}))
    first, second = run(path, [greedy, usual])
    assert first.tokens == second.tokens


def test_an_unknown_tokenizer_can_be_replaced(tmp_path):
    path = changed(tmp_path, {"tokenizer.ggml.pre": "viking"})
    assert 'tokenizer.ggml.pre is "viking"' in refusal(path)
    assert inspect(path, "--tokenizer", tiny_model())["runnable"]


# Bad input


def blocks_of(kind, rows=512):
    size, width = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    return np.zeros((rows, 256 // size * width), np.uint8), kind


@pytest.mark.parametrize(
    ("keys", "tensors", "words"),
    [
        ({}, {UP: blocks_of("IQ2_XS")}, f"tensor {UP} has the type IQ2_XS"),
        ({}, {UP: blocks_of("Q4_K", 500)}, "mlp.up_proj.weight has shape [500, 256]"),
        ({}, {UP: (blocks_of("Q6_K")[0] + 255, "Q6_K")}, "scale that is NaN or infinite"),
        ({}, {UP: None}, "no tensor model.layers.0.mlp.up_proj.weight"),
        ({}, {"blk.0.ssm_a": blocks_of("Q8_0")}, "unexpected tensor blk.0.ssm_a"),
        ({}, {"token_embd.weight": None}, "no tensor token_embd.weight"),
        ({"general.architecture": "mamba"}, {}, 'general.architecture "mamba" is not supported'),
        ({"general.type": "adapter"}, {}, 'general.type is "adapter"'),
        ({"qwen2.block_count": None}, {}, "qwen2.block_count"),
        ({"qwen2.feed_forward_length": [512, 256]}, {}, "qwen2.feed_forward_length must be"),
        ({"qwen2.attention.clamp_kqv": 8.0}, {}, "qwen2.attention.clamp_kqv is 8"),
        ({"qwen2.attention.causal": False}, {}, "qwen2.attention.causal is false"),
        ({"qwen2.attention.value_length": 32}, {}, "qwen2.attention.value_length is 32"),
        ({"qwen2.rope.scaling.type": "spiral"}, {}, "qwen2.rope.scaling.type"),
        ({"qwen2.rope.scaling.attn_factor": 2.0}, {}, "qwen2.rope.scaling.attn_factor is 2"),
        ({"tokenizer.ggml.model": "rwkv"}, {}, 'tokenizer.ggml.model is "rwkv"'),
        ({"tokenizer.ggml.tokens": [1, 2]}, {}, "tokens must be a list of strings"),
        ({"tokenizer.ggml.token_type": [1]}, {}, "301 entries, for 1 types"),
    ],
)
def test_what_cannot_run_is_named(keys, tensors, words, tmp_path):
    assert words in refusal(changed(tmp_path, keys, tensors))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "not a GGUF file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data[:300], "ends within its header"),
        (lambda data: data[:-100], "truncated: tensor output_norm.weight"),
        (lambda data: data[:4] + struct.pack("<I", 1) + data[8:], "version 1"),
        (lambda data: data[:4] + struct.pack(">I", 3) + data[8:], "big-endian"),
        (lambda data: data[:8] + struct.pack("<Q", 2**60) + data[16:], "limit of 65536 tensors"),
        (lambda data: data[:16] + struct.pack("<Q", 2**60) + data[24:], "limit of 65536 keys"),
        (lambda data: data[:24] + struct.pack("<Q", 2**64 - 1) + data[32:], "within its header"),
    ],
)
def test_a_damaged_file_is_named(damage, words, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(damage(checkpoint(FAMILY).read_bytes()))
    message = refusal(path)
    assert words in message and str(path) in message


# The hub

SPLIT = {f"Q8_0/tiny-Q8_0-0000{part}-of-00002.gguf": b"%d" % part for part in (1, 2)}
FILES = {
    "tiny-Q4_K_M.gguf": b"four",
    "tiny-Q4_K_S.gguf": b"small",
    "tiny.BF16.gguf": b"brain",
    "tiny.f16.gguf": b"half",
    "mmproj-f16.gguf": b"tower",
    "config.json": b"{}",
    **SPLIT,
}


@pytest.fixture
def client(tmp_path):
    hub = MockHub(REPO)
    hub.publish(FILES)
    yield Client(hub, tmp_path, os.environ)
    hub.stop()


def test_only_the_chosen_files_are_downloaded(client):
    path = client.fetch(name=f"{REPO}:Q4_K_M")
    assert contents(path.parent) == {path.name: b"four"}
    assert client.python("hf_hub_download", path.name, local_files_only=True) == path
    assert client.fetch(name=f"{REPO}:F16").read_bytes() == b"half"
    first = client.fetch(name=f"{REPO}:q8_0")
    assert contents(path.parent).keys() == {path.name, "tiny.f16.gguf", *SPLIT}
    assert client.fetch(name=f"{REPO}:tiny-Q4_K_M.gguf", HF_HUB_OFFLINE=1) == path
    assert client.fetch(name=f"{REPO}:Q8_0", HF_HUB_OFFLINE=1) == first
    (path.parent / list(SPLIT)[1]).unlink()
    message = client.refusal(NOT_FOUND, name=f"{REPO}:Q8_0", HF_HUB_OFFLINE=1)
    assert "no whole GGUF model for Q8_0" in message
    client.hub.publish(FILES | {path.name: b"newer"})
    assert client.fetch(name=f"{REPO}:Q4_K_M").read_bytes() == b"newer"


def test_a_whole_name_wins_over_the_end_of_another_even_if_that_is_cached(client):
    commit = client.hub.publish(FILES | {"mtp-tiny-Q4_K_M.gguf": b"draft"})
    assert "several GGUF models" in client.refusal(INVALID, name=f"{REPO}:Q4_K_M")
    for name, data in [("mtp-tiny-Q4_K_M", b"draft"), ("tiny-Q4_K_M.gguf", b"four")]:
        assert client.fetch(f"revision={commit}", name=f"{REPO}:{name}").read_bytes() == data
    client.check_cache()


def test_a_wrong_or_missing_tag_lists_the_choices(client):
    assert "only tiny-Q4_K_M, tiny-Q4_K_S" in client.refusal(NOT_FOUND, name=f"{REPO}:Q4_K")
    assert f"{REPO}:Q4_K_M. They are tiny-Q4_K_M" in client.refusal(INVALID)
    client.hub.publish({next(iter(SPLIT)): b"1"})
    assert "lacks the part Q8_0/tiny-Q8_0-00002" in client.refusal(NOT_FOUND)
    assert client.hub.storage_reads() == []


def test_pull_and_then_run_offline(client):
    client.hub.publish(FILES | {"tiny-Q4_K_M.gguf": checkpoint(FAMILY).read_bytes()})
    env, model = client.env | {"HF_HUB_OFFLINE": "0"}, f"{REPO}:Q4_K_M"
    assert dunlin("pull", model, **env).stdout.endswith("/tiny-Q4_K_M.gguf\n")
    words = ["Hi", "--temperature=0", "--max-tokens=4"]
    offline = dunlin("run", model, *words, **client.env)
    assert offline.stdout == dunlin("run", checkpoint(FAMILY), *words).stdout


def test_a_model_is_judged_by_its_headers_before_its_download(client, tmp_path):
    parts, temporary = tmp_path / "parts", tmp_path / "temporary"
    parts.mkdir()
    temporary.mkdir()
    keys, tensors = read(checkpoint())
    divisors = {"rope_freqs.weight": tensors.pop("rope_freqs.weight")}
    keys["general.description"] = "A long header. " * 200_000
    write(parts / "tiny-Q8_0.gguf", keys, tensors | divisors, split_max_tensors=20)
    write(parts / "tiny-IQ2_XS.gguf", keys, tensors | {UP: blocks_of("IQ2_XS")})
    client.hub.publish(contents(parts))
    env = client.env | {"HF_HUB_OFFLINE": "0", "TMPDIR": str(temporary)}
    report = inspect(f"{REPO}:Q8_0", **env)
    assert report["runnable"] and report["weight_bytes"] == inspect(checkpoint())["weight_bytes"]
    assert "has the type IQ2_XS" in dunlin("pull", f"{REPO}:IQ2_XS", status=1, **env).stderr
    assert list(client.repo.glob("blobs/*")) == list(temporary.iterdir()) == []
    words = ["Hi", "--temperature=0", "--max-tokens=4"]
    expected = dunlin("run", checkpoint(), *words).stdout
    assert dunlin("run", f"{REPO}:Q8_0", *words, **env).stdout == expected
