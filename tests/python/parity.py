"""What transformers answers for the tiny families, and the same questions put to Dunlin."""

import numpy as np
from library import request, run
from tiny import VOCAB, build_model, cached_for, tiny_model

# Past every window and original context, and past the first segment of attention's keys.
LONG = np.random.default_rng(0).integers(3, VOCAB, 300).tolist()
# Ends below LongRoPE's original length of 100, so that decoding crosses it.
SHORT = LONG[-91:]
DECODED = 14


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
    name = f"{variant}-reference"
    folder = cached_for(variant, name, lambda to: write_reference(variant, to), __file__)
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
    return long.distributions(), short.distributions()


def divergences(expected, found):
    return (np.exp(expected) * (expected - found)).sum(-1)
