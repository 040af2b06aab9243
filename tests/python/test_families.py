"""Tiny random models of every family and variant, against transformers."""

import numpy as np
import pytest
from library import TIERS, request, run
from tiny import VARIANTS, VOCAB, build_model, cached, tiny_model

# Past every window and original context, and past the first segment of attention's keys.
LONG = np.random.default_rng(0).integers(3, VOCAB, 300).tolist()
# Ends below LongRoPE's original length of 100, so that decoding crosses it.
SHORT = LONG[-91:]
DECODED = 14
LATENT = [name for name, settings in VARIANTS.items() if "kv_lora_rank" in settings]


def log_softmax(model, tokens):
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([tokens]), use_cache=False).logits[0]
    return logits.float().log_softmax(-1).numpy()


def write_reference(variant, folder):
    import torch

    model = build_model(variant)
    tokens, decoded = list(SHORT), []
    for _ in range(DECODED):
        decoded.append(log_softmax(model, tokens)[-1])
        tokens.append(int(decoded[-1].argmax()))
    long = log_softmax(model, LONG)
    # Only the weights: RoPE's frequencies stay floats, as when a model is loaded in bfloat16.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(torch.bfloat16)
    np.savez(folder / "reference", long=long, decoded=decoded, bfloat16=log_softmax(model, LONG))


def reference(variant):
    folder = cached(f"{variant}-reference", lambda to: write_reference(variant, to), __file__)
    return np.load(folder / "reference.npz")


def prefill_and_decode(variant, **options):
    everything = {"temperature": 0, "logprobs": -1, "ignore_eos": True}
    long, short = run(
        tiny_model(variant),
        [
            request(LONG, prompt_logprobs=-1, max_tokens=1, **everything),
            request(SHORT, max_tokens=DECODED, **everything),
        ],
        **options,
    )
    assert long.stats["model"]["kernels"] == options.get("isa", long.stats["model"]["kernels"])
    return long.distributions(), short.distributions()


def divergences(expected, found):
    return (np.exp(expected) * (expected - found)).sum(-1)


@pytest.mark.parametrize("isa", TIERS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_float32_equals_transformers(variant, isa):
    prefill, decode = prefill_and_decode(variant, dtype="float32", isa=isa)
    expected = reference(variant)
    assert np.abs(prefill - expected["long"]).max() < 1e-3
    assert np.abs(decode - expected["decoded"]).max() < 1e-3


@pytest.mark.parametrize("isa", TIERS)
@pytest.mark.parametrize("variant", LATENT)
def test_expanded_latents_equal_transformers_and_absorbed(variant, isa):
    expanded = prefill_and_decode(variant, dtype="float32", mla="expanded", isa=isa)
    absorbed = prefill_and_decode(variant, dtype="float32", isa=isa)
    expected = reference(variant)
    for found, other, name in zip(expanded, absorbed, ["long", "decoded"], strict=True):
        assert np.abs(found - expected[name]).max() < 1e-3
        assert np.abs(found - other).max() < 1e-3
    assert not np.array_equal(expanded[0], absorbed[0])


@pytest.mark.parametrize("isa", TIERS)
@pytest.mark.parametrize(
    ("variant", "options"),
    [(name, {}) for name in VARIANTS]
    + [("deepseek_v3", {"mla": "expanded"}), ("qwen3", {"dtype": "bfloat16"})],
    ids=str,
)
def test_default_dtype_is_as_close_as_transformers_bfloat16(variant, options, isa):
    prefill, _ = prefill_and_decode(variant, isa=isa, **options)
    expected = reference(variant)
    ours, theirs = (divergences(expected["long"], x) for x in (prefill, expected["bfloat16"]))
    # Any rounding sends a few tokens to other experts, and those few then decide the mean.
    typical = np.median if "num_experts_per_tok" in VARIANTS[variant] else np.mean
    assert typical(ours) <= typical(theirs)
