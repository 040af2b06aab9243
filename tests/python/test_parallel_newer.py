"""The layouts of test_parallel.py over delta nets, branches, indexers and block drafts."""

import numpy as np
import pytest
from devices import layout
from library import request, run, run_batches
from test_drafts import DEPTH, SEED, TEMPERATURE, TOKENS, setup_of
from test_parallel import EXACT, alone, distributions, parameters
from test_speculation import WORKLOAD, bits
from tiny import tiny_model


def cases(usual, others, light):
    """Only `light` runs on a sanitized build, and `others` only in the full suite."""
    marks = {case: [pytest.mark.heavy] for case in parameters(usual)} | {light: []}
    marks |= {case: [pytest.mark.heavy, pytest.mark.full] for case in parameters(others)}
    return [pytest.param(case, marks=each) for case, each in marks.items()]


USUAL = {
    "qwen3_5": "p4",
    "qwen3_next": "t2+d2+e",
    "gemma4": "t2+s",
    "gemma4-moe": "t4+s d2+p2+e",
    "llama4": "d2+e",
    "minimax_m2": "t3",
    "glm_moe_dsa": "t2+p2",
    "granite": "t2",
    "granitemoehybrid-fused": "d2",
}
OTHERS = {
    "qwen3_5": "t3+s t4 d2+p2",
    "qwen3_5_moe": "t2+p2 d3",
    "gemma3": "t2+p3",
    "gemma4": "t3 d2",
    "gemma4-moe": "t2 t3 t2+d2+s",
    "gemma4_unified": "t3+s",
    "glm4_moe": "t2+e",
    "deepseek_v32": "t3+s d2+e p3",
    "glm_moe_dsa": "d2",
    "llama4": "t3+s t2+d2 p2",
    "minimax_m2": "t4+s t2+d2+e",
    "granitemoe": "t3+e+s",
    "smollm3": "t2+p2",
}


@pytest.mark.parametrize("case", cases(USUAL, OTHERS, "gemma4-moe t4+s"))
def test_log_probabilities_equal_one_process(case):
    name, each = case.split()
    # Full steps, which fill every buffer.
    found = distributions(tiny_model(name), **EXACT, **layout(each), max_num_batched_tokens=64)
    assert np.abs(found - alone(name)).max() < 1e-4


@pytest.mark.parametrize(
    "case",
    cases(
        {"qwen3_5": "t2+p2", "gemma4": "t2+s"},
        {"qwen3_next": "d2+e t3+s", "gemma4-moe": "t2+d2+s", "glm_moe_dsa": "t2+p2"},
        "qwen3_5 t2+p2",
    ),
)
def test_batching_chunks_cache_and_guesses_change_no_bit(case):
    name, each = case.split()
    model, options = tiny_model(name), {"threads": 1, "speculative_config": "off", **layout(each)}
    together, *apart = run_batches(model, [WORKLOAD, *([one] for one in WORKLOAD)], **options)
    assert bits(together) == bits(result for [result] in apart)
    assert any(result.outputs[0]["cached"] for [result] in apart)

    options |= {"max_num_batched_tokens": 7, "max_num_seqs": 5, "threads": 2}
    options["speculative_config"] = {"method": "ngram", "num_speculative_tokens": 3}
    guessed = run(model, WORKLOAD, **options)
    assert bits(guessed) == bits(together)
    assert 0 < guessed[0].stats["accepted"] < guessed[0].stats["guesses"]


@pytest.mark.heavy
@pytest.mark.parametrize("each", ["d2+p2", "t2+s"])
def test_a_block_draft_guesses_as_in_one_process(each):
    target, config = setup_of("dflash")
    config |= {"method": "dflash", "num_speculative_tokens": DEPTH}
    sampled = {"temperature": TEMPERATURE, "seed": SEED, "max_tokens": 20, "ignore_eos": True}
    # One for each replica, at positions that tell their guesses apart.
    requests = [request(prompt, **sampled) for prompt in (TOKENS[:25], TOKENS[30:90])]
    expected, _ = run(target, requests, speculative_config=config, **EXACT)
    found, _ = run(target, requests, speculative_config=config, **EXACT, **layout(each))
    assert found.drafts() == expected.drafts() and min(found.drafts()) < 60 < max(found.drafts())
