"""Several ranks give one process's answers, and the same bits under any batching."""

import itertools
import json
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from checkpoint_files import edit_json
from devices import SIZES, layout
from library import CANCELLED, request, run, run_batches
from paths import DUNLIN
from quantized import PROMPT, checkpoint, heavy_but, scoring
from quantized_cases import CASES
from test_speculation import WORKLOAD, bits, setup_of
from tiny import VOCAB, tiny_model


def model_of(name):
    return checkpoint(name) if name in CASES else tiny_model(name)


def parameters(table):
    return [f"{name} {each}" for name, layouts in table.items() for each in layouts.split()]


# A model's family and format, and layouts for it.
COVERAGE = {
    ("llama-linear-biased-f16", "llama", "float"): "t2 t3+s d3",
    ("llama-llama3-tied-sharded", "llama", "float"): "t4 p2",
    ("fp8-block-oblong", "llama", "fp8"): "t2+s d2+p2",
    ("awq-biased-skipping", "llama", "awq"): "t3",
    ("w8a8-ragged", "llama", "w8a8"): "t2+p2",
    ("ct-mxfp4", "llama", "mxfp4"): "t2+s",
    ("phi3", "phi3", "float"): "t2+s+p2",
    ("fp8-phi3", "phi3", "fp8"): "t2",
    ("awq-phi3", "phi3", "awq"): "t2+d2+s",
    ("w8a8-phi3", "phi3", "w8a8"): "t2+s",
    ("mxfp4-phi3", "phi3", "mxfp4"): "t2+p2",
    ("deepseek_v3-fused-biased", "deepseek", "float"): "t4+s d3 t2+d2+e p3",
    ("fp8-deepseek-ragged", "deepseek", "fp8"): "t3 d2+e",
    ("awq-deepseek", "deepseek", "awq"): "t2+e+s d2+p2+e",
    ("w8a8-deepseek", "deepseek", "w8a8"): "t2+d2 t3+e",
    ("mxfp4-deepseek", "deepseek", "mxfp4"): "t2+d2",
    ("gpt_oss", "gpt_oss", "float"): "t3+s t2+d2 d2+e+p2 p3",
    ("fp8-gpt_oss", "gpt_oss", "fp8"): "t4",
    ("awq-gpt_oss", "gpt_oss", "awq"): "t3+e",
    ("w8a8-gpt_oss", "gpt_oss", "w8a8"): "t2+p2",
    ("mxfp4", "gpt_oss", "mxfp4"): "t2 d4+e",
}
# Cuts inside groups, bytes and words, scattered groups, and the other families.
AWKWARD = {
    "awq": "t4",
    "awq-group-40": "t3",
    "awq-whole-rows": "t3",
    "gptq4-ordered": "t2",
    "gptq4-ordered-ragged": "t3",
    "gptq8-v2-ordered": "t4",
    "gptq-moe": "t3",
    "w4a16-asymmetric": "t3",
    "w4a16-channel-ragged": "t4",
    "nvfp4-deepseek": "t3",
    "ct-embedding": "t2",
    "ct-mixed": "t3",
    "fp8-moe-fused": "d3",
    "qwen2": "p4",
    "qwen3": "t3",
    "mixtral-fused": "t2+e",
    "deepseek_v2-lite": "t2+p2",
}
ALL = parameters({key[0]: layouts for key, layouts in COVERAGE.items()} | AWKWARD)
EXACT = {"dtype": "float32", "threads": 1}
SCORED = [scoring(PROMPT), scoring(PROMPT[:3]), scoring(PROMPT[40:90]), scoring(PROMPT[:1])]


def test_every_pair_is_covered():
    seen = set()
    for (_, family, weights), layouts in COVERAGE.items():
        for each in layouts.split():
            traits = [family, weights, *(part[0] for part in each.split("+"))]
            seen |= set(map(frozenset, itertools.combinations(traits, 2)))
    families, formats = ({key[i] for key in COVERAGE} for i in (1, 2))
    wanted = [
        *itertools.product(families, formats),
        *itertools.product("tpdes", families | formats),
        *itertools.combinations("tpdes", 2),
    ]
    missing = {frozenset(pair) for pair in wanted} - seen
    assert missing == {frozenset({"e", dense}) for dense in ("llama", "phi3")}


def distributions(model, requests=SCORED, **options):
    return np.concatenate([result.distributions() for result in run(model, requests, **options)])


@cache
def alone(name):
    return distributions(model_of(name), **EXACT)


@pytest.mark.parametrize(
    "case", heavy_but(ALL, "gptq4-ordered-ragged t3", "gpt_oss d2+e+p2", "awq-deepseek t2+e+s")
)
def test_log_probabilities_equal_one_process(case):
    name, each = case.split()
    found = distributions(model_of(name), **EXACT, **layout(each))
    assert np.abs(found - alone(name)).max() < 1e-4


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "each", "options"),
    [
        ("deepseek_v3", "t3", {"mla": "expanded"}),
        ("gptq4-ordered", "t3", {"dequantize": True}),
        ("llama", "t2+p2", {"load_format": "dummy"}),
        ("awq-group-40", "t3", {"load_format": "dummy"}),
    ],
)
def test_other_ways_to_load(name, each, options):
    expected = distributions(model_of(name), **EXACT, **options)
    found = distributions(model_of(name), **EXACT, **options, **layout(each))
    assert np.abs(found - expected).max() < 1e-4


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "each", "options"),
    [
        ("llama", "t2", {"kv_cache_dtype": "fp8"}),
        ("gpt_oss", "t2+p2", {"kv_cache_dtype": "int8"}),
        ("deepseek_v3", "t2+d2", {"kv_cache_dtype": "fp8"}),
        ("llama", "t3", {"quantization": "int8"}),
        ("gpt_oss", "t2", {"quantization": "int4"}),
        ("awq", "t4", {}),
        ("gptq4-ordered", "t2", {}),
        ("w8a8-ragged", "t3", {}),
    ],
)
def test_rounded_modes_are_as_close_to_float32_as_in_one_process(name, each, options):
    def error(found):
        return np.median(np.abs(found - alone(name)).max(-1))

    one = error(distributions(model_of(name), threads=1, **options))
    assert (
        0 < error(distributions(model_of(name), threads=1, **options, **layout(each))) < 1.5 * one
    )


def test_an_expert_that_gets_the_tokens_of_every_group(tmp_path):
    shutil.copytree(tiny_model("mixtral"), tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path, num_local_experts=2, hidden_size=192)
    options = {"quantization": "int8", "load_format": "dummy", "threads": 1, **layout("d5")}
    options |= {"max_num_batched_tokens": 128, "enable_prefix_caching": False}
    prompts = np.random.default_rng(0).integers(3, VOCAB, (5, 1000))
    requests = [request(prompt, max_tokens=1, seed=1, logprobs=1) for prompt in prompts]
    together, [one] = run_batches(tmp_path, [requests, requests[:1]], **options)
    assert together[0].bits() == one.bits()


def test_prompt_embeddings():
    rows = np.random.default_rng(0).normal(size=(9, 90)).tolist()
    embedded = {"embeddings": rows, "sampling": {"max_tokens": 3, "logprobs": -1, "seed": 1}}
    requests = [SCORED[1], embedded, embedded]
    expected = distributions(tiny_model(), requests, **EXACT)
    found = distributions(tiny_model(), requests, **EXACT, **layout("t2+p2"))
    assert np.abs(found - expected).max() < 1e-4


REPRODUCIBLE = {
    "phi3": "t2+p2",
    "gpt_oss": "t3+s d2+p2 t2+d2+e+s",
    "fp8-deepseek-ragged": "d3+e t4",
    "mistral": "d2",
    "qwen2": "p3",
}


@pytest.mark.parametrize("case", heavy_but(parameters(REPRODUCIBLE), "phi3 t2+p2"))
def test_batching_chunks_cache_and_preemption_change_no_bit(case):
    name, each = case.split()
    model, options = model_of(name), {"threads": 1, "speculative_config": "off", **layout(each)}
    batches = [WORKLOAD, *([one] for one in WORKLOAD)]
    together, *apart = run_batches(model, batches, **options)
    assert bits(together) == bits(result for [result] in apart)
    assert apart[0][0].outputs[0]["cached"] > 0

    flags = [f"--{key}={size}" for key, size in options.items() if key in SIZES.values()]
    report = json.loads(subprocess.check_output([DUNLIN, "inspect", model, "--json", *flags]))
    groups = options.get(SIZES["d"], 1)
    per_token = report["kv_cache_bytes"] * groups / report["kv_cache_tokens"]
    tight = {"kv_cache_memory_bytes": int(300 * per_token), "max_model_len": 256}
    # Steps of one or two tokens are too short for the slices to share out.
    options |= tight | {"max_num_batched_tokens": 7, "max_num_seqs": 5, "threads": 2}
    assert bits(run(model, WORKLOAD, **options)) == bits(together)


@pytest.mark.heavy
def test_sequence_parallelism_changes_no_bit():
    results = [run(tiny_model("gpt_oss"), WORKLOAD, **layout(each)) for each in ("t2", "t2+s")]
    assert bits(results[0]) == bits(results[1])


SPECULATING = {
    "eagle3:llama": "t2+s p2 d2",
    "eagle3:gpt_oss": "d2+p2+e",
    "mtp:none": "t2+d2 t2+p2+s",
    "draft_model:mistral": "d2+p2",
    "ngram:phi3": "t2+p2",
}


@pytest.mark.parametrize("case", heavy_but(parameters(SPECULATING), "mtp:none t2+p2+s"))
def test_speculation(case, tmp_path):
    name, each = case.split()
    target, config = setup_of(name, tmp_path)
    options = EXACT | {"speculative_config": config | {"num_speculative_tokens": 4}}
    plain = run(target, WORKLOAD, **EXACT, **layout(each), speculative_config="off")
    together, [one] = run_batches(target, [WORKLOAD, WORKLOAD[:1]], **options, **layout(each))
    assert bits(together) == bits(plain) and together[0].stats["accepted"] > 10
    # The same guesses show that the draft got the right states.
    _, [expected] = run_batches(target, [WORKLOAD, WORKLOAD[:1]], **options)
    assert one.drafts() == expected.drafts()


def test_cancelling_and_preempting_steps_in_flight():
    sampling = {"ignore_eos": True, "seed": 3, "logprobs": 1}
    steady = [request(PROMPT[i:][:20], max_tokens=100, **sampling) for i in range(5)]
    cancelled = request(PROMPT[:50], max_tokens=70, n=3, **sampling) | {"cancel": True}
    model, options = tiny_model("llama"), {"threads": 1, **layout("p2")}
    expected = bits(run(model, steady, **options))
    options |= {"max_model_len": 128, "kv_cache_memory_bytes": 100_000}
    first, *rest = run(model, [cancelled, *steady], **options)
    assert bits(rest) == expected and first.stats["preemptions"] > 0
    assert CANCELLED in [output["finish"] for output in first.outputs]


def test_groups_follow_the_prefix_and_the_load():
    prompts = np.random.default_rng(0).integers(3, VOCAB, (4, 100))
    requests = [request(prompt, max_tokens=50, ignore_eos=True) for prompt in prompts]
    options = {"max_num_seqs": 1, "speculative_config": "off", "threads": 1, **layout("d2")}
    first, *again = run_batches(tiny_model(), [requests, *([r] for r in requests)], **options)
    assert first[0].stats["steps"] < 160  # one group would take 200
    assert [result.outputs[0]["cached"] for [result] in again] == [96] * 4


def test_data_parallelism_does_not_copy_the_latent_cache():
    def tokens(each):
        options = {"kv_cache_memory_bytes": 1 << 22, **layout(each)}
        [result] = run(tiny_model("deepseek_v3"), SCORED[-1:], **options)
        return result.stats["model"]["kv_cache_tokens"]

    assert tokens("d2") == 2 * tokens("t2") > 0
