"""What the PJRT executor's programs do beyond test_parity.py's cases."""

from unittest.mock import patch

import devices
import numpy as np
import pytest
import quantized
from library import request, run, run_batches
from pjrt_tools import as_an_accelerator
from quantized import PROMPT, float_model, median_kl, scores
from quantized_cases import CASES, gptq
from test_isolation import PROMPT as CLEAN_PROMPT
from test_isolation import SCORED, poisoned
from test_parity import SMALL_STEPS, float32_answers
from test_quant_at_load import references as references_at_load
from test_quant_cache import assert_equals_transformers
from test_quant_rounding import FLOATING, INTEGER, assert_follows_the_checkpoint
from tiny import VOCAB, tiny_model

pytestmark = pytest.mark.device("pjrt")
ON_PJRT = {"device": "pjrt", **SMALL_STEPS}
ONE_BUCKET = {**ON_PJRT, "max_num_batched_tokens": 8}


def full_but(cases, *quick):
    assert all(case in cases for case in quick)
    return [
        pytest.param(case, marks=[] if case in quick else pytest.mark.full, id=str(case))
        for case in cases
    ]


@pytest.fixture
def accelerator():
    with as_an_accelerator():
        yield


@pytest.mark.usefixtures("accelerator")
@pytest.mark.parametrize(
    "case",
    full_but(
        [
            *["awq", "mxfp4", "gptq-moe", "gpt_oss", "deepseek_v3", "fp8-block", "ct-mixed"],
            *["w8a16-asymmetric", "nvfp4-deepseek", "gptq-deepseek t2+d2+s", "mixtral d4+e"],
            *["qwen3_next t2+d2+s", "gemma4", "glm_moe_dsa", "llama4"],
        ],
        *["awq", "mxfp4"],
    ),
)
def test_an_accelerators_programs_equal_transformers(case):
    name, *mesh = case.split()
    options = ON_PJRT | (devices.layout(*mesh) if mesh else {})
    found, expected = float32_answers(name, dtype="float32", **options)
    assert np.abs(found - expected).max() < 1e-3


@pytest.mark.usefixtures("accelerator")
@pytest.mark.parametrize(
    "case",
    full_but(
        # A number is of the keys that sparse attention chooses: within one segment, or in two.
        ["gpt_oss", "deepseek_v3", "qwen3_5", "deepseek_v32 41", "deepseek_v32 600"],
        *["gpt_oss", "deepseek_v32 600"],
    ),
)
@pytest.mark.heavy
def test_an_accelerator_attends_to_sequences_of_many_lengths_at_once(case):
    variant, *chosen = case.split()
    tokens = np.random.default_rng(4).integers(3, VOCAB, 1100).tolist()
    everything = {"temperature": 0, "logprobs": -1, "max_tokens": 6, "ignore_eos": True}
    requests = [request(tokens[-length:], **everything) for length in (1100, 3, 510, 40, 11, 700)]
    options = {"dtype": "float32", "max_num_batched_tokens": 256, "max_num_seqs": 8}
    if chosen:
        # With two heads a quarter of the keys score 0, so the rule for ties matters.
        overrides = {"index_topk": int(*chosen), "index_n_heads": 2, "num_hidden_layers": 1}
        options |= {"hf_overrides": overrides, "load_format": "dummy"}
    found = run(tiny_model(variant), requests, device="pjrt", **options)
    with patch.object(devices, "variables", return_value={"DUNLIN_DEVICE": "cpu"}):
        expected = run(tiny_model(variant), requests, device="cpu", **options)
    for ours, theirs in zip(found, expected, strict=True):
        assert np.abs(ours.distributions() - theirs.distributions()).max() < 1e-3


@pytest.mark.parametrize(
    "case",
    full_but(
        [
            *[
                "llama fp8 by-head",
                "llama fp8 by-head t4",
                "gpt_oss fp8 modelopt",
                "gpt_oss int8 -",
            ],
            *["deepseek fp8 compressed-tensors", "deepseek int8 -", "llama int8 - t2"],
        ],
        *["llama fp8 by-head", "deepseek int8 -"],
    ),
)
@pytest.mark.heavy
def test_a_cache_of_bytes_equals_transformers(case, tmp_path):
    name, kind, spelling, *mesh = case.split()
    options = ON_PJRT | (devices.layout(*mesh) if mesh else {})
    assert_equals_transformers(name, kind, spelling.strip("-") or None, tmp_path, **options)


@pytest.mark.parametrize("case", full_but(INTEGER + FLOATING, "w8a8-asymmetric", "nvfp4"))
def test_activations_are_rounded_as_the_checkpoint_says(case):
    assert_follows_the_checkpoint(case, **ONE_BUCKET)


@pytest.mark.parametrize("target", full_but(["fp8", "int8", "int4"], "int4"))
def test_weights_are_quantised_at_load_as_well_as_by_the_plain_recipe(target):
    prompts, exact, plain = references_at_load("llama")
    found = scores(float_model("llama"), prompts, quantization=target, dtype="float32", **ON_PJRT)
    assert 1 / 20 < median_kl(exact, found) / median_kl(exact, plain[target]) < 3


MIXED_EXPERTS = {
    "bytes-and-nibbles": {r"+:.*experts\.1\.": {"bits": 8, "group_size": 16}},
    "floats-and-nibbles": {r"-:.*experts\.2\.": {}},
}


@pytest.mark.parametrize("mixture", full_but(list(MIXED_EXPERTS), "bytes-and-nibbles"))
def test_a_layers_experts_may_differ_in_their_format(mixture):
    case = f"gptq-moe-{mixture}"
    with patch.dict(CASES, {case: ("moe", gptq(dynamic=MIXED_EXPERTS[mixture]))}):
        found = scores(quantized.checkpoint(case), [PROMPT], dtype="float32", **ONE_BUCKET)
        assert np.abs(found - quantized.reference(case)).max() < 1e-3


@pytest.mark.full
def test_a_matrix_that_is_expanded_in_blocks_answers_as_on_the_cpu():
    options = {"load_format": "dummy", "dtype": "float32"}
    options["hf_overrides"] = {"intermediate_size": 4352 + 128, "num_hidden_layers": 1}
    found, expected = (
        scores(quantized.checkpoint("awq"), [PROMPT[:9]], **where, **options)
        for where in (ONE_BUCKET, {"device": "cpu"})
    )
    assert np.abs(found - expected).max() < 1e-3


@pytest.mark.parametrize(
    "case",
    full_but(
        [f"{v} {kind}" for v in ("gpt_oss", "deepseek_v3") for kind in ("auto", "fp8", "int8")],
        "gpt_oss auto",
    ),
)
def test_what_is_not_finite_reaches_no_other_token(case, tmp_path):
    variant, kind = case.split()
    clean = request(CLEAN_PROMPT, **SCORED)
    # The bad token shares a tile with the first page's, which the clean request then reads.
    bad = request([*CLEAN_PROMPT[:33], 3, *CLEAN_PROMPT], **SCORED, cache_salt="a")
    reader = request(CLEAN_PROMPT, **SCORED, cache_salt="a")
    # This one takes the pages that the bad one has filled and freed.
    successor = request(CLEAN_PROMPT, **SCORED, cache_salt="b")
    [alone], [failed], [cached], [reusing] = run_batches(
        poisoned(variant, tmp_path),
        [[clean], [bad], [reader], [successor]],
        kv_cache_dtype=kind,
        **ON_PJRT | {"max_num_batched_tokens": 31},
    )
    assert "NaN" in failed.error and cached.outputs[0]["cached"] == 32
    for result in (cached, reusing):
        assert result.tokens == alone.tokens
        assert all(np.isfinite(output["logprob"]) for output in result.outputs)


@pytest.mark.usefixtures("accelerator")
@pytest.mark.parametrize("variant", full_but(["qwen3_next", "glm_moe_dsa"], "qwen3_next"))
@pytest.mark.heavy
def test_what_is_not_finite_reaches_no_other_lane_or_later_holder_of_a_slot(variant, tmp_path):
    clean, bad = request(CLEAN_PROMPT, **SCORED), request([7, 3, *CLEAN_PROMPT], **SCORED)
    options = ONE_BUCKET | {"dtype": "float32", "enable_prefix_caching": False}
    [alone], [before, failed, beside], _, later = run_batches(
        poisoned(variant, tmp_path),
        [[clean], [clean, bad, clean], [bad] * 4, [clean] * 4],
        **options,
    )
    assert "NaN" in failed.error
    for result in (before, beside, *later):
        for ours, theirs in zip(result.outputs, alone.outputs, strict=True):
            assert ours["token"] == theirs["token"]
            assert ours["logprob"] == pytest.approx(theirs["logprob"], abs=1e-4)


@pytest.mark.parametrize("variant", full_but(["qwen3_next", "gemma4-moe", "granite"]))
def test_the_bits_do_not_depend_on_the_bucket(variant):
    """Rounding to BF16 hides most changes of a last bit, so it takes many tokens to show one."""
    prompts = np.random.default_rng(1).integers(3, VOCAB, (20, 70))
    requests = [request(each, max_tokens=1, seed=7, prompt_logprobs=4) for each in prompts]
    small, large = (run(tiny_model(variant), requests, **each) for each in (ONE_BUCKET, ON_PJRT))
    assert [each.bits() for each in small] == [each.bits() for each in large]


@pytest.mark.full
def test_page_tables_that_outgrow_the_steps_array():
    prompt = np.random.default_rng(6).integers(3, VOCAB, 4300).tolist()
    choices = request(prompt, n=2, seed=1, max_tokens=4, logprobs=-1, ignore_eos=True)
    options = {"dtype": "float32", "max_num_seqs": 2, "max_num_batched_tokens": 128}
    options["hf_overrides"] = {"max_position_embeddings": 8192, "num_hidden_layers": 1}
    found, expected = (
        run(tiny_model(), [choices], device=device, load_format="dummy", **options)[0]
        for device in ("pjrt", "cpu")
    )
    for choice in range(2):
        for ours, theirs in zip(found.choice(choice), expected.choice(choice), strict=True):
            assert ours["token"] == theirs["token"]
            assert ours["logprob"] == pytest.approx(theirs["logprob"], abs=1e-4)
