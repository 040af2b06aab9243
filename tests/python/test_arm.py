"""Whole models on each Arm tier, from the cross-compiled build of scripts/test-arm."""

import numpy as np
import pytest
from library import ARM_TIERS, request, run
from parity import LONG, divergences, reference
from paths import EMULATOR
from tiny import tiny_model

pytestmark = pytest.mark.skipif(not EMULATOR, reason="scripts/test-arm runs these")
PROMPT = LONG[:40]


def score(variant, isa, **options):
    asked = request(PROMPT, prompt_logprobs=-1, logprobs=-1, max_tokens=1, temperature=0)
    result = run(tiny_model(variant), [asked], isa=isa, **options)[0]
    return result.distributions()


@pytest.mark.parametrize("variant", ["qwen3", "deepseek_v3-fused-biased"])
def test_float32_equals_transformers(variant):
    expected = reference(variant)["long"][: len(PROMPT)]
    assert np.abs(score(variant, "neon", dtype="float32") - expected).max() < 1e-3


def test_bfloat16_instructions_are_as_close_as_transformers_in_bfloat16():
    exact, theirs = (reference("qwen3")[key][: len(PROMPT)] for key in ("long", "bfloat16"))
    ours = score("qwen3", "neonbf16")
    assert 0 < divergences(exact, ours).mean() < 2 * divergences(exact, theirs).mean()


@pytest.mark.parametrize("quantization", ["int8", "int4"])
def test_the_integer_instructions_agree(quantization):
    found = {isa: score("qwen3", isa, quantization=quantization) for isa in ARM_TIERS}
    plain, in_bf16 = found.pop("neon"), found.pop("neonbf16")
    assert found and all(np.array_equal(plain, other) for other in found.values())
    # That tier adds no integer instruction, but its attention rounds queries to BF16.
    exact = reference("qwen3")["long"][: len(PROMPT)]
    assert divergences(exact, in_bf16).mean() < 1.25 * divergences(exact, plain).mean()
