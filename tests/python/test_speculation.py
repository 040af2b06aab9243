"""Speculation changes no bit of any output."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from checkpoint_files import Tensor, edit_json, read_json, read_tensors, write_tensors
from cli_helpers import write_reciter
from drafts import TAPS, eagle_folder, predicting_model
from library import LENGTH, STOP, request, run, run_batches
from paths import DUNLIN
from quantized import checkpoint, heavy_but
from serving import Server
from tiny import FAMILIES, VOCAB, tiny_model

TOKENS = np.random.default_rng(1).integers(3, VOCAB, 200).tolist()
FEW = [5, 6, 7]


def seeded(prompt, max_tokens, **more):
    return request(prompt, max_tokens=max_tokens, seed=7, logprobs=4, ignore_eos=True, **more)


# Few tokens make a text repeat, and high temperatures let the shared noise decide.
WORKLOAD = [
    seeded(TOKENS[:60], 30, temperature=0),
    seeded(TOKENS, 40, temperature=2, prompt_logprobs=2),
    # Crosses LongRoPE's original length of 100.
    seeded(TOKENS[:85], 40, temperature=2, n=3, top_p=0.95),
    seeded(TOKENS[:64], 70, allowed_token_ids=FEW, frequency_penalty=0.3, repetition_penalty=1.1),
    seeded(TOKENS[:1], 40, temperature=0, allowed_token_ids=FEW, presence_penalty=1),
    seeded(TOKENS[:33], 2),
]


def eagle_for(target, folder):
    """A draft that fits any tiny target."""
    config = read_json(target)
    shutil.copytree(eagle_folder("narrow"), folder)
    edit_json(folder, **{TAPS: [0, 1, config["num_hidden_layers"]]})
    if config["hidden_size"] != 90:
        resize_fc(folder, config["hidden_size"])
    return {"method": "eagle3", "model": str(folder)}


def resize_fc(folder, width):
    tensors = read_tensors(folder)
    values = np.resize(np.frombuffer(tensors["fc.weight"].data, "<u2"), 70 * 3 * width)
    write_tensors(
        folder, tensors | {"fc.weight": Tensor("BF16", [70, 3 * width], values.tobytes())}
    )
    edit_json(folder, target_hidden_size=width)


def setup_of(case, tmp_path):
    method, name = case.split(":")
    if method == "mtp":
        return predicting_model(), {"method": "mtp", "quantization": name}
    target = tiny_model(name) if name in FAMILIES else checkpoint(name)
    if method == "eagle3":
        return target, eagle_for(target, tmp_path / "draft")
    return target, {"method": method} | ({"model": str(target)} if method == "draft_model" else {})


def bits(results):
    return [result.bits() for result in results]


def unguessed(target, requests, **options):
    results = run(target, requests, speculative_config="off", **options)
    assert results[0].stats["drafts"] == 0
    return results


CASES = [
    *(f"eagle3:{name}" for name in [*FAMILIES, "mxfp4", "w4a16-deepseek"]),
    *(f"{m}:{name}" for m in ("ngram", "draft_model") for name in ("mistral", "phi3", "gpt_oss")),
    "draft_model:deepseek_v3",
    "draft_model:gptq8",
    *(f"mtp:{name}" for name in ("none", "fp8", "int8", "int4")),
]
LIGHT = ["eagle3:mistral", "ngram:phi3", "draft_model:gpt_oss", "mtp:int8"]


@pytest.mark.parametrize("case", heavy_but(CASES, *LIGHT))
def test_alone_and_in_a_batch(case, tmp_path):
    target, config = setup_of(case, tmp_path)
    expected = bits(unguessed(target, WORKLOAD, threads=1))
    fixed = config | {"num_speculative_tokens": 5}
    batches = [WORKLOAD, *([each] for each in WORKLOAD)]
    together, *apart = run_batches(target, batches, threads=1, speculative_config=fixed)
    assert bits(together) == bits(result for [result] in apart) == expected
    assert 10 < together[0].stats["accepted"] < together[0].stats["guesses"]
    for options in [
        {"speculative_config": config},
        {"speculative_config": config | {"num_speculative_tokens": 32}},
        {"speculative_config": fixed, "max_num_batched_tokens": 11, "max_num_seqs": 4},
    ]:
        assert bits(run(target, WORKLOAD, threads=1, **options)) == expected, options


@pytest.mark.parametrize("cache", ["fp8", "int8"])
@pytest.mark.parametrize("case", heavy_but(LIGHT, "mtp:int8"))
def test_quantised_caches(case, cache, tmp_path):
    target, config = setup_of(case, tmp_path)
    options = {"threads": 1, "kv_cache_dtype": cache}
    config |= {"num_speculative_tokens": 4}
    results = run(target, WORKLOAD, speculative_config=config, **options)
    assert results[0].stats["accepted"] > 10
    assert bits(results) == bits(unguessed(target, WORKLOAD, **options))


@pytest.mark.parametrize("case", LIGHT)
def test_preemption(case, tmp_path):
    target, config = setup_of(case, tmp_path)
    requests = [seeded(TOKENS[:20], 75, n=5, temperature=2, allowed_token_ids=list(range(5, 250)))]
    requests.append(seeded(TOKENS[:9], 80, n=2, allowed_token_ids=FEW))
    options = {"threads": 1, "speculative_config": config | {"num_speculative_tokens": 6}}
    [probe] = run(
        target, [seeded([5], 1)], kv_cache_memory_bytes=400_000, max_model_len=32, **options
    )
    page_bytes = 32 * probe.stats["model"]["kv_bytes_per_token"]
    for caching in (True, False):
        small = {"kv_cache_memory_bytes": 12 * page_bytes, "max_model_len": 96}
        tight = run(target, requests, enable_prefix_caching=caching, **small, **options)
        assert tight[0].stats["preemptions"] > 0 and tight[0].stats["accepted"] > 0
        assert bits(tight) == bits(unguessed(target, requests, threads=1))


def as_its_own_draft(target, depth):
    return {"model": str(target), "quantization": "none", "num_speculative_tokens": depth}


def test_endings_in_mid_draft():
    target, prompt = tiny_model(), TOKENS[:40]
    letters = {"allowed_token_ids": list(range(68, 94)), "logit_bias": {"70": 0.1}}
    [free] = unguessed(target, [seeded(prompt, 20)])
    [spelt] = unguessed(target, [seeded(prompt, 20, **letters)])
    requests = [
        *(seeded(prompt, count) for count in range(1, 9)),
        *(seeded(prompt, 20, stop_token_ids=[token]) for token in free.tokens[2:8]),
        *(seeded(prompt, 20, stop=[spelt.text[i : i + 2]], **letters) for i in range(2, 8)),
        seeded(prompt, 20, stop_token_ids=free.tokens[2:9], min_tokens=5),
        *(request(TOKENS[:length], seed=7, logprobs=4, ignore_eos=True) for length in (55, 58, 63)),
    ]
    expected = unguessed(target, requests, max_model_len=64)
    found = run(target, requests, max_model_len=64, speculative_config=as_its_own_draft(target, 7))
    assert found[0].stats["accepted"] > 50
    assert [r.outputs[-1]["finish"] for r in found] == [LENGTH] * 8 + [STOP] * 13 + [LENGTH] * 3
    assert bits(found) == bits(expected)
    assert [result.text for result in found] == [result.text for result in expected]


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_perfect_draft_is_always_accepted_and_its_pages_are_shared(temperature):
    target = tiny_model("gpt_oss")
    first = seeded(TOKENS[:20], 1 + 6 * 20, temperature=temperature)
    [alone] = unguessed(target, [first])
    second = seeded(TOKENS[:20] + alone.tokens, 7, temperature=temperature)
    config = as_its_own_draft(target, 5)
    [cold], [warm] = run_batches(target, [[first], [second]], speculative_config=config)
    assert [cold.stats[key] for key in ("steps", "drafts", "guesses", "accepted")] == [
        21,
        20,
        100,
        100,
    ]
    assert (warm.outputs[0]["cached"], warm.stats["accepted"]) == (128, 105)
    assert bits([cold, warm]) == bits([alone, *unguessed(target, [second])])


@pytest.mark.parametrize("case", ["ngram:llama", "eagle3:llama", "draft_model:llama"])
def test_a_prompt_of_embeddings(case, tmp_path):
    target, config = setup_of(case, tmp_path)
    rows = np.random.default_rng(0).normal(size=(35, 90)).tolist()
    requests = [{"embeddings": rows, "sampling": WORKLOAD[3]["sampling"]}, WORKLOAD[3]]
    found = run(target, requests, speculative_config=config | {"num_speculative_tokens": 4})
    assert bits(found) == bits(unguessed(target, requests))


@pytest.mark.threads
def test_three_threads(tmp_path):
    target, config = setup_of("mtp:none", tmp_path)
    requests = [seeded(TOKENS[:70], 12, n=3, temperature=2)]
    found = run(
        target, requests, threads=3, speculative_config=config | {"num_speculative_tokens": 3}
    )
    assert bits(found) == bits(unguessed(target, requests, threads=1))


@pytest.fixture
def reciter(tmp_path):
    write_reciter(tmp_path)
    return tmp_path


NGRAM = ["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 4}']


def command(*words, status=0):
    done = subprocess.run([DUNLIN, *map(str, words)], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def test_run_prints_tokens_per_round(reciter):
    words = ["run", reciter, "01234567890", "--max-tokens", 21, "--temperature", 0, "--verbose"]
    guessed, plain = command(*words, *NGRAM), command(*words, "--speculative-config", "off")
    assert guessed.stdout == plain.stdout == "123456789012345678901\n"
    assert "5.00 tokens per round" in guessed.stderr and "per round" not in plain.stderr


def test_bench_guesses_only_when_asked_and_on_real_prompts(reciter):
    chats = reciter / "chats.jsonl"
    chat = json.dumps({"messages": [{"role": "user", "content": "01234567890"}]})
    chats.write_text(f"{chat}\r\n\r\n{chat}\r\n{{\r\n")
    words = ["bench", reciter, "--json", "--output-len", 21, "--repetitions", 1]
    real = [*words, "--prompts", chats, "--num-prompts", 2]
    for more, method, tokens in [(NGRAM, "ngram", 5), ([], "off", 1)]:
        report = json.loads(command(*real, *more).stdout)
        assert (report["speculation"], report["tokens_per_round"]) == (method, tokens)
    assert "needs --prompts" in command(*words, *NGRAM, status=2).stderr
    assert f"{chats}, line 4" in command(*words, "--prompts", chats, status=1).stderr


def test_metrics(reciter):
    with Server(reciter, *NGRAM) as server:
        server.client.completions.create(
            model="m", prompt="01234567890", max_tokens=21, temperature=0
        )
        metrics = server.metrics()
    names = ["drafts", "draft_tokens", "accepted_tokens", "accepted_tokens_per_pos"]
    assert [metrics[f"spec_decode_num_{name}_total"] for name in names] == [4, 16, 16, 4]
