"""Every tiny family and checkpoint format against transformers, on every executor.

The CPU runs them all in `make test`, on each tier. An accelerator runs the QUICK ones there, and
the rest under `full`: each alone, each family under every layout of four devices, and the other
models under one layout each. DUNLIN_TEST_EVERY_LAYOUT=1 runs every model under every layout.
"""

import json
import os
import subprocess

import gguf_files
import numpy as np
import parity
import pytest
import quantized
from devices import DEVICES, layout
from library import CPU_TIERS
from paths import driver
from quantized import PROMPT, checkpoint, mean_kl, median_kl, prose, scores
from quantized_cases import CASES, CLASSES, DEEPSEEK, MODELS, SMOL, TINY
from tiny import BASE, FAMILIES, VARIANTS, VOCAB, tiny_model
from tiny_newer import NEWER, NEWER_FAMILIES

ALL = [*VARIANTS, *TINY]
LATENT = [name for name, settings in VARIANTS.items() if "kv_lora_rank" in settings]
DISTINCT = [name for name in VARIANTS if name not in NEWER or name in NEWER_FAMILIES]
ON_EVERY_TIER = [*DISTINCT, *CLASSES, "awq-group-40", "w4a16-channel-ragged"]
# The formats that the CPU also runs on a sanitized build.
LIGHT = [*CLASSES, "awq-deepseek", "fp8-deepseek-ragged", "ct-mixed", "w4a16-channel-ragged"]
GGUF = "gguf-llama"  # with every type
GGUF_CASES = [*gguf_files.OF_FAMILIES, *gguf_files.OF_TYPES]
LAYOUTS = ["t4", "t4+e", "t2+d2+s", "d4+e", "t2+p2"]
# Between them, every kind of block, RoPE and code, and every layout.
QUICK = {
    "float32": [
        *["gpt_oss", "deepseek_v3-fused-biased", "phi3", "qwen3_moe", "qwen3_next", "gemma4-moe"],
        *["ct-mixed", "gptq-moe", "mxfp4", "fp8-deepseek-ragged"],
        *["llama-linear-biased-f16 t4", "gpt_oss t2+d2+s", "awq-deepseek d4+e", "qwen2 t2+p2"],
    ],
    "cpu": ["qwen3_next t4+e", "gemma4-moe t4", "glm_moe_dsa t2+p2", "minimax_m2 t2+d2+s"],
    "rounded": ["gpt_oss", "deepseek_v3", "awq"],
}
# Fewer programs to compile, and prompts in several chunks.
SMALL_STEPS = {"max_model_len": 512, "max_num_seqs": 4, "max_num_batched_tokens": 128}
# What int8 activations may add to the mean KL divergence.
INTEGER_ALLOWANCE = 0.002


def settings_of(name):
    source = CASES[name][0] if name in CASES else name
    return BASE | (VARIANTS | (MODELS if name in CASES else {}))[source]


def has_experts(name):
    return any(settings_of(name).get(key) for key in ("num_experts_per_tok", "top_k_experts"))


def layouts_of(name):
    settings = settings_of(name)
    fitting = [each for each in LAYOUTS if settings["num_attention_heads"] >= 4 or "t4" not in each]
    if not has_experts(name):
        fitting = list(dict.fromkeys(each.removesuffix("+e") for each in fitting))
    # Layers that read an earlier one's cache stay in its stage, and here that leaves one stage.
    if settings["num_hidden_layers"] == 1 or settings.get("num_kv_shared_layers"):
        fitting.remove("t2+p2")
    if name in (*FAMILIES, *NEWER_FAMILIES) or os.environ.get("DUNLIN_TEST_EVERY_LAYOUT"):
        return fitting
    return [fitting[ALL.index(name) % len(fitting)]]


def case(device, name, options, marks):
    words = [device, name, *(f"{key}={value}" for key, value in options.items())]
    marks = [pytest.mark.device(device), *marks]
    return pytest.param(name, {"device": device, **options}, marks=marks, id=" ".join(words))


def on_the_cpu(names, **options):
    light = [*VARIANTS, *LIGHT]
    return [case("cpu", n, options, [] if n in light else [pytest.mark.heavy]) for n in names]


def on_every_tier(names, **options):
    return [
        case("cpu", name, {**options, "isa": tier.values[0]}, tier.marks)
        for name in names
        for tier in CPU_TIERS
    ]


def on_accelerators(names, quick=(), devices=DEVICES[1:], **options):
    """A name may have a layout behind it."""
    cases = []
    for device in devices:
        for each in dict.fromkeys([*quick, *names]):
            name, *mesh = each.split()
            marks = [pytest.mark.device(device), *([] if each in quick else [pytest.mark.full])]
            given = {"device": device, **SMALL_STEPS, **options, **(layout(*mesh) if mesh else {})}
            label = " ".join([device, each, *(f"{key}={value}" for key, value in options.items())])
            cases.append(pytest.param(name, given, marks=marks, id=label))
    return cases


def others(names, taken):
    return [name for name in names if name not in taken]


def float32_answers(name, **options):
    """Dunlin's log-probabilities and transformers'."""
    if name in VARIANTS:
        found, expected = parity.prefill_and_decode(name, **options), parity.reference(name)
        return np.concatenate(found), np.concatenate([expected["long"], expected["decoded"]])
    lengths, files = [len(PROMPT), 5, 1], quantized if name in CASES else gguf_files
    # llama.cpp's converter takes none of the tiny tokenizers.
    options |= {"skip_tokenizer_init": True} if ":cpp:" in name else {}
    found = scores(files.checkpoint(name), [PROMPT[:length] for length in lengths], **options)
    return found, np.concatenate([files.reference(name)[:length] for length in lengths])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *on_every_tier(ON_EVERY_TIER),
        *on_the_cpu(others(ALL, ON_EVERY_TIER)),
        *on_accelerators(
            [f"{name} {each}" for name in NEWER_FAMILIES for each in layouts_of(name)],
            QUICK["cpu"],
            devices=["cpu"],
        ),
        *on_the_cpu(TINY, dequantize=True),
        *on_the_cpu(DEEPSEEK, mla="expanded"),
        *on_accelerators(
            [*ALL, *(f"{name} {each}" for name in ALL for each in layouts_of(name))],
            QUICK["float32"],
        ),
        *on_accelerators(["gptq4-ordered", "mxfp4"], dequantize=True),
        *on_accelerators(["awq-deepseek"], devices=["pjrt"], mla="expanded"),
        *on_every_tier([GGUF]),
        *on_the_cpu([GGUF], dequantize=True),
        *on_the_cpu(others(gguf_files.OF_FAMILIES, [GGUF])),
        *on_accelerators([*GGUF_CASES, f"{GGUF} t4", "gguf-gpt_oss t2+d2+s"], [GGUF]),
        *on_accelerators(
            [
                *gguf_files.OF_TYPES,
                *gguf_files.BY_LLAMA_CPP,
                "gguf-qwen3_5_text t2",
                "gguf-gpt_oss t4+e",
            ],
            [f"{GGUF} t4"],
            devices=["cpu"],
        ),
    ],
)
def test_float32_equals_transformers(name, options):
    found, expected = float32_answers(name, dtype="float32", **options)
    assert np.abs(found - expected).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "options"),
    on_accelerators(["gpt_oss", "awq-deepseek", "llama t4"], ["llama"], devices=["pjrt"]),
)
@pytest.mark.heavy
def test_fully_optimised_programs_equal_transformers(name, options, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    test_float32_equals_transformers(name, options)


@pytest.mark.parametrize(
    ("name", "options"),
    [*on_every_tier(LATENT), *on_accelerators(["deepseek_v3"], devices=["pjrt"])],
)
def test_expanded_latents_equal_transformers_and_absorbed(name, options):
    expanded, expected = float32_answers(name, dtype="float32", mla="expanded", **options)
    absorbed, _ = float32_answers(name, dtype="float32", **options)
    assert np.abs(expanded - expected).max() < 1e-3
    assert np.abs(expanded - absorbed).max() < 1e-3
    # PJRT absorbs the key matrices whichever way round they are held.
    assert options["device"] == "pjrt" or not np.array_equal(expanded, absorbed)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *on_every_tier(DISTINCT),
        *on_the_cpu(others(VARIANTS, DISTINCT)),
        *on_every_tier(["deepseek_v3"], mla="expanded"),
        *on_every_tier(["qwen3"], dtype="bfloat16"),
        *on_accelerators(VARIANTS, [name for name in QUICK["rounded"] if name in VARIANTS]),
        *on_accelerators(["llama t4", "deepseek_v3 d4+e", "gpt_oss t2+d2+s"]),
    ],
)
def test_a_family_is_as_close_as_transformers_in_bfloat16(name, options):
    prefill, _ = parity.prefill_and_decode(name, **options)
    expected = parity.reference(name)
    ours, theirs = (
        parity.divergences(expected["long"], x) for x in (prefill, expected["bfloat16"])
    )
    # Any rounding sends a few tokens to other experts, and those few then decide the mean.
    typical = np.median if has_experts(name) else np.mean
    assert typical(ours) <= typical(theirs)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *on_every_tier(CLASSES),
        *on_every_tier(CLASSES, dtype="bfloat16"),
        *(case("cpu", name, {}, [pytest.mark.heavy]) for name in others(TINY, CLASSES)),
        *on_accelerators(TINY, [name for name in QUICK["rounded"] if name in TINY]),
    ],
)
def test_a_format_is_as_close_as_transformers_in_bfloat16(name, options):
    # A W8A8 checkpoint's own rounding is judged in test_quant_rounding.py.
    if name.startswith("w8a8") or name == "ct-mixed":
        options = {**options, "activation_quant": "none"}
    expected, found = quantized.reference(name), scores(checkpoint(name), [PROMPT], **options)
    # The CPU's int8 activations keep a bit less than BF16 does: twice the error, four times the
    # divergence.
    in_int8 = options["device"] == "cpu" and not {"dtype", "activation_quant"} & options.keys()
    theirs = median_kl(expected, quantized.reference(name, "bfloat16"))
    assert median_kl(expected, found) <= (4 if in_int8 else 1) * theirs
    assert mean_kl(expected, found) < INTEGER_ALLOWANCE


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *on_every_tier([GGUF]),
        *on_the_cpu([GGUF], dtype="bfloat16"),
        *on_the_cpu(["gguf-granitemoe"]),
        *on_accelerators([GGUF, "gguf-gpt_oss", *gguf_files.OF_TYPES], devices=DEVICES),
    ],
)
def test_gguf_stays_close_with_rounded_activations(name, options):
    found = scores(gguf_files.checkpoint(name), [PROMPT], **options)
    # Three of gpt-oss's tokens go to other experts, whose scores are within 0.012 of the chosen.
    typical_kl = median_kl if name == "gguf-gpt_oss" else mean_kl
    assert typical_kl(gguf_files.reference(name), found) < INTEGER_ALLOWANCE


@pytest.mark.device("cpu")
@pytest.mark.parametrize(
    ("name", "mla"), [*((name, "absorbed") for name in VARIANTS), ("deepseek_v3", "expanded")]
)
def test_the_specification_equals_transformers(name, mla):
    tokens = parity.LONG[:110]  # past every window, and LongRoPE's original length
    words = [driver("specified_logits"), tiny_model(name), json.dumps({"mla": mla}), *tokens]
    logits = np.frombuffer(subprocess.check_output(map(str, words)), np.float32).reshape(-1, VOCAB)
    found = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    assert np.abs(found - parity.reference(name)["long"][: len(tokens)]).max() < 1e-4


@pytest.mark.heavy
@pytest.mark.device("cpu")
@pytest.mark.parametrize("name", SMOL)
def test_a_trained_model_equals_transformers(name):
    model, expected = checkpoint(name), quantized.reference(name)
    prompts = [prose()[: len(expected)]]
    assert np.abs(scores(model, prompts, dtype="float32") - expected).max() < 1e-3
    in_floats = mean_kl(expected, scores(model, prompts, activation_quant="none"))
    assert mean_kl(expected, scores(model, prompts)) < in_floats + INTEGER_ALLOWANCE


@pytest.mark.heavy
@pytest.mark.device("cpu")
@pytest.mark.parametrize("kind", ["Q8_0", "Q5_1"])  # as bytes, and in planes
def test_rounded_activations_add_little_to_a_trained_gguf(kind):
    model, prompts = gguf_files.trained(kind), [prose()[:256]]
    exact = scores(model, prompts, dtype="float32", skip_tokenizer_init=True)
    assert mean_kl(exact, scores(model, prompts, skip_tokenizer_init=True)) < INTEGER_ALLOWANCE
