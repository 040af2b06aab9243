"""A seeded request gives the same bits, whatever else happens in the engine."""

from functools import cache

import numpy as np
import pytest
from library import TIERS, request, run, run_batches
from tiny import FAMILIES, VOCAB, tiny_model

TOKENS = np.random.default_rng(1).integers(3, VOCAB, 560).tolist()
CASES = {name: (name, {}) for name in FAMILIES} | {"expanded": ("deepseek_v3", {"mla": "expanded"})}
# With shared caches, chunks and sparse attention. test_recurrent.py has the delta nets.
CASES |= {name: (name, {}) for name in ("gemma4", "llama4", "deepseek_v32")}
# These have windows, LongRoPE, latents and experts; the others skip the sanitizers.
SANITIZED = ["phi3", "deepseek_v3", "gpt_oss"]
every_case = pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in SANITIZED else pytest.mark.heavy) for c in CASES]
)


def seeded(prompt, max_tokens, **more):
    return request(prompt, max_tokens=max_tokens, seed=7, logprobs=8, ignore_eos=True, **more)


WORKLOAD = [
    seeded(TOKENS, 4, prompt_logprobs=8),
    # Decodes across position 512, and shares pages with the first.
    seeded(TOKENS[:505], 12, top_p=0.9, repetition_penalty=1.2),
    # Crosses LongRoPE's original length of 100.
    seeded(TOKENS[:90], 20, n=3),
    seeded(TOKENS[:64], 3, temperature=0),
    seeded(TOKENS[-1:], 50),
]


def run_case(case, batches, **options):
    variant, own = CASES[case]
    return run_batches(tiny_model(variant), batches, **own, **options)


def bits(results):
    return [result.bits() for result in results]


def alone(case, requests, **options):
    """Each request by itself: on one thread, in one chunk, with nothing cached or guessed."""
    plain = {"threads": 1, "enable_prefix_caching": False, "max_num_batched_tokens": 1024}
    plain["speculative_config"] = "off"
    results = [batch[0] for batch in run_case(case, [[r] for r in requests], **plain, **options)]
    assert not any(result.outputs[0]["cached"] for result in results)
    return results


@cache
def expected(case):
    return bits(alone(case, WORKLOAD))


@every_case
@pytest.mark.parametrize(("threads", "chunk"), [(1, 5), (2, 33), (3, 512)])
def test_threads_chunks_and_batching(case, threads, chunk):
    [results] = run_case(case, [WORKLOAD], threads=threads, max_num_batched_tokens=chunk)
    assert results[0].stats["model"]["threads"] == threads
    assert results[0].stats["steps"] >= len(TOKENS) / chunk
    assert bits(results) == expected(case)


@pytest.mark.parametrize("isa", TIERS)
@pytest.mark.parametrize(
    ("case", "dtype"), [("gpt_oss", "auto"), ("deepseek_v3", "bfloat16"), ("expanded", "float32")]
)
def test_every_tier(case, dtype, isa):
    requests = [seeded(TOKENS[:253], 8, n=2), seeded(TOKENS[:40], 8, prompt_logprobs=8)]
    options = {"isa": isa, "dtype": dtype}
    [results] = run_case(case, [requests], threads=2, max_num_batched_tokens=45, **options)
    assert bits(results) == bits(alone(case, requests, **options))


@every_case
def test_warm_prefix_cache(case):
    cold, warm = run_case(case, [WORKLOAD, WORKLOAD], threads=1)
    assert bits(cold) == bits(warm) == expected(case)
    # Whole pages of 32 tokens, but never the last token, nor a prompt that is to be scored.
    assert [result.outputs[0]["cached"] for result in warm] == [0, 480, 64, 32, 0]


@every_case
def test_prefill_equals_decode(case):
    prompt = TOKENS[:490]
    [decoded] = alone(case, [seeded(prompt, 40)])
    [scored] = alone(case, [seeded(prompt + decoded.tokens, 1, prompt_logprobs=8)])
    assert scored.bits()[len(prompt) - 1 : -1] == decoded.bits()


@every_case
def test_a_later_turn_reuses_decoded_pages(case):
    first = seeded(TOKENS[:110], 60)
    second = seeded(TOKENS[:110] + alone(case, [first])[0].tokens + TOKENS[:9], 5)
    _, warm = run_case(case, [[first], [second]], threads=1)
    assert warm[0].outputs[0]["cached"] == 160
    assert bits(warm) == bits(alone(case, [second]))


def pool_for(case, tokens):
    """A pool that holds about this many tokens, with the padding that tiny heads get."""
    # In steps this long, a sliding window saves nothing.
    sizes = {"kv_cache_memory_bytes": 400_000, "max_num_batched_tokens": 2048}
    [[probe]] = run_case(case, [[seeded([5], 1)]], threads=1, **sizes)
    model = probe.stats["model"]
    return tokens * model["kv_cache_bytes"] // model["max_model_len"]


@every_case
def test_preemption(case):
    # One request's choices arrive together, so the pool overflows however threads are timed.
    # Neither crosses LongRoPE's original length, which also counts as a preemption.
    requests = [seeded(TOKENS[:20], 75, n=4), seeded(TOKENS[50:170], 20, prompt_logprobs=8)]
    roomy = alone(case, requests)
    assert roomy[-1].stats["preemptions"] == 0
    small = {"threads": 1, "kv_cache_memory_bytes": pool_for(case, 200), "max_model_len": 192}
    for caching in (True, False):
        [tight] = run_case(case, [requests], enable_prefix_caching=caching, **small)
        assert tight[0].stats["preemptions"] > 0
        assert bits(tight) == bits(roomy)


@every_case
def test_a_choice_does_not_depend_on_how_many_there_are(case):
    one, two, five = alone(case, [seeded(TOKENS[:70], 10, n=n) for n in (1, 2, 5)])
    assert five.bits()[:10] == one.bits() and five.bits()[:20] == two.bits()
    assert len({tuple(o["token"] for o in five.choice(i)) for i in range(5)}) == 5


@pytest.mark.parametrize(
    ("lengths", "cached"),
    [((70, 150, 95, 95), [0, 0, 64, 64]), ((150, 70, 101, 100), [0, 0, 96, 64])],
)
def test_longrope_tables_never_share_pages(lengths, cached):
    requests = [seeded(TOKENS[:length], 12) for length in lengths]
    warm = [batch[0] for batch in run_case("phi3", [[r] for r in requests])]
    assert [result.outputs[0]["cached"] for result in warm] == cached
    assert bits(warm) == bits(alone("phi3", requests))


def test_longrope_crossing_equals_a_long_prompt():
    [crossing] = alone("phi3", [seeded(TOKENS[:95], 12)])
    restarts = [seeded(TOKENS[:95] + crossing.tokens[:i], 1) for i in range(12)]
    assert [result.bits()[0] for result in alone("phi3", restarts)] == crossing.bits()


def test_only_the_same_salt_shares_pages():
    salts = ["a", "b", None, "a", None]
    batches = run_case("llama", [[seeded(TOKENS[:70], 4, cache_salt=salt)] for salt in salts])
    assert [result.outputs[0]["cached"] for [result] in batches] == [0, 0, 0, 64, 64]
    assert all(bits(batch) == bits(batches[0]) for batch in batches)


@pytest.mark.threads
@pytest.mark.parametrize("variant", ["deepseek_v3", "gpt_oss"])
def test_three_threads_on_a_small_batch(variant):
    requests = [seeded(TOKENS[:70], 6, n=2, prompt_logprobs=8), seeded(TOKENS[:40], 6)]
    results = run(tiny_model(variant), requests, threads=3, max_num_batched_tokens=48)
    assert bits(results) == bits(alone(variant, requests))
