"""`dunlin eval` on tiny random models, against figures from transformers' logits."""

import json
import shutil

import numpy as np
import pytest
from cli_helpers import WIDTH, dunlin, refusal, write_reciter
from library import request, run
from paths import ROOT
from tiny import VOCAB, build_model, cached, tiny_model
from tokenizers import Tokenizer, processors

TEXT = (ROOT / "LICENSE").read_text()[:1000]
CONTEXT, START = 96, 1


def tokens_of(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids


def write_files(folder):
    """The tiny Llama with coarsely rounded weights, and both models' distributions by window."""
    import torch

    original, coarse = build_model("llama"), build_model("llama")
    for parameter in coarse.parameters():
        parameter.data = (parameter.data * 32).round() / 32
    shutil.copytree(tiny_model(), folder / "coarse")
    coarse.save_pretrained(folder / "coarse")
    (folder / "text").write_text(TEXT)

    def distributions(model, window):
        with torch.no_grad():
            return model(torch.tensor([window])).logits[0].double().log_softmax(-1).numpy()

    def save(name, tokens, first):
        windows = [tokens[at : at + CONTEXT] for at in range(0, len(tokens), CONTEXT)]
        windows = [(first or window[:1]) + window[1:] for window in windows]
        np.savez(
            folder / name,
            tokens=tokens,
            original=np.concatenate([distributions(original, window) for window in windows]),
            coarse=np.concatenate([distributions(coarse, window) for window in windows]),
        )

    save("plain", tokens_of(tiny_model()), [])
    save("started", [START, *tokens_of(tiny_model())], [START])


@pytest.fixture(scope="module")
def files():
    return cached("eval", write_files, __file__, ROOT / "LICENSE")


def expected(files, name="plain", min_context=1, max_windows=1000):
    saved = np.load(files / f"{name}.npz")
    tokens = saved["tokens"][: max_windows * CONTEXT]
    scored = np.flatnonzero(np.arange(len(tokens)) % CONTEXT >= min_context)
    ours, theirs = saved["coarse"][scored - 1], saved["original"][scored - 1]
    chosen = np.arange(len(scored)), tokens[scored]
    return {
        "scored_tokens": len(scored),
        "windows": len(set(scored // CONTEXT)),
        "perplexity": np.exp(-ours[chosen].mean()),
        "reference_perplexity": np.exp(-theirs[chosen].mean()),
        "kl_divergence": (np.exp(theirs) * (theirs - ours)).sum(-1).mean(),
        "top1_agreement": (ours.argmax(-1) == theirs.argmax(-1)).mean(),
    }


def line(files, *flags, model=None):
    model = model or files / "coarse"
    return "eval", model, "--text", files / "text", f"--context={CONTEXT}", *flags


def figures(*words):
    return json.loads(dunlin(*words, "--json").stdout)


def assert_figures(found, wanted):
    assert {key: found[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    "limits", [{}, {"min_context": 49}, {"min_context": CONTEXT - 1}, {"max_windows": 2}]
)
def test_figures_match_transformers(files, limits):
    flags = [f"--{key}={value}" for key, value in limits.items()]
    found = figures(*line(files, "--against", tiny_model(), "--dtype=float32", *flags))
    assert_figures(found, expected(files, **limits))


def test_every_window_begins_with_the_start_token(files, tmp_path):
    model = shutil.copytree(files / "coarse", tmp_path / "model")
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|im_start|> $A", special_tokens=[("<|im_start|>", START)]
    )
    tokenizer.save(str(model / "tokenizer.json"))
    found = figures(*line(files, "--against", tiny_model(), "--dtype=float32", model=model))
    assert_figures(found, expected(files, "started"))


def test_the_default_reference_is_the_checkpoint_in_float32(files):
    exact = figures(*line(files, "--dtype=float32"))
    assert (exact["kl_divergence"], exact["top1_agreement"]) == (0, 1)
    rounded = figures(*line(files, "--dtype=bfloat16"))
    assert rounded["kl_divergence"] > 0
    assert rounded["reference_perplexity"] == exact["perplexity"] != rounded["perplexity"]
    assert exact["perplexity"] == pytest.approx(expected(files)["perplexity"], rel=1e-4)


def test_overrides_leave_the_reference_and_its_saved_run_alone(files, tmp_path):
    flags = "--dtype=float32", "--hf-overrides.rms_norm_eps=0.5"
    found = figures(*line(files, *flags, "--save", tmp_path / "saved"))
    assert found["reference_perplexity"] == pytest.approx(expected(files)["perplexity"], rel=1e-4)
    assert found["kl_divergence"] > 0.01
    assert figures(*line(files, *flags, "--against", files / "coarse")) == found
    plain = figures(*line(files, "--dtype=float32", "--against", tmp_path / "saved"))
    assert plain["kl_divergence"] == 0


@pytest.mark.parametrize(
    "flags",
    [
        ["--mla=expanded"],
        ["--hf-overrides.num_hidden_layers=1"],
        ["--hf-overrides.max_position_embeddings=9000", "--max-model-len=9000"],
        ["--quantization=int8", "--kv-cache-dtype=int8"],
    ],
)
def test_no_option_reaches_the_reference(files, flags):
    words = line(files, "--max-windows=1", model=tiny_model("deepseek_v3"))
    wanted = figures(*words, "--dtype=float32")["perplexity"]
    assert figures(*words, *flags)["reference_perplexity"] == wanted


def test_a_long_window_is_scored_whole_and_the_default_fits_the_model(files, tmp_path):
    (tmp_path / "text").write_text(TEXT * 4)
    words = "eval", files / "coarse", "--text", tmp_path / "text", "--dtype=float32"
    long = figures(*words, "--context=2K", "--max-windows=1", "--max-num-batched-tokens=100")
    assert (long["scored_tokens"], long["kl_divergence"]) == (2047, 0)
    assert figures(*words)["context"] == 512
    assert figures(*words, "--max-model-len=64")["context"] == 64


def test_the_text_report(files):
    result = dunlin(*line(files, "--against", tiny_model(), "--dtype=float32"))
    wanted = expected(files)
    shown = {row[:17].strip(): row[17:].split()[0] for row in result.stdout.splitlines()}
    assert float(shown["Perplexity"]) == pytest.approx(wanted["perplexity"], rel=1e-4)
    assert float(shown["KL divergence"]) == pytest.approx(wanted["kl_divergence"], abs=2e-6)
    assert shown["Top-1 agreement"] == f"{wanted['top1_agreement']:.2%}"
    assert f"{wanted['windows']} of {wanted['windows']} windows" in result.stderr


def test_a_saved_run_stands_in_for_the_reference(files, tmp_path):
    saved = tmp_path / "saved"
    first = figures(*line(files, "--against", tiny_model(), "--save", saved))
    assert figures(*line(files, "--against", saved)) == first

    whole = saved.read_bytes()
    assert "File exists" in refusal(*line(files, "--save", saved), status=1)
    assert saved.read_bytes() == whole
    assert "nothing to save" in refusal(*line(files, "--against", saved, "--save=x"), status=2)
    (tmp_path / "other").write_text(TEXT.replace("2004", "2005"))
    for other in ("--context=95", "--min-context=2", "--max-windows=1", f"--text={tmp_path}/other"):
        assert "saved with another" in refusal(*line(files, "--against", saved, other), status=1)
    for content, complaint in [
        (whole[:-4], "cut short"),
        (whole[:-4] + b"\xff" * 4, "damaged"),
        (TEXT.encode(), "neither a model's folder nor"),
        (b"", "neither a model's folder nor"),
    ]:
        saved.write_bytes(content)
        assert complaint in refusal(*line(files, "--against", saved), status=1)


def test_different_vocabularies_are_refused(files, tmp_path):
    write_reciter(tmp_path)
    text = refusal(*line(files, "--against", tmp_path, "--save", tmp_path / "saved"), status=1)
    assert "different vocabularies, of 301 and 257 tokens" in text
    assert not (tmp_path / "saved").exists()

    swapped = shutil.copytree(files / "coarse", tmp_path / "swapped")
    tokenizer = json.loads((swapped / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (swapped / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "stand for other text" in refusal(*line(files, "--against", swapped), status=1)


@pytest.mark.parametrize(
    "content, complaint",
    [(b"", "is empty"), (b"a", "is too short"), (b"ab\xff", "is not UTF-8 text (at byte 2)")],
)
def test_bad_text_is_refused(files, tmp_path, content, complaint):
    path = tmp_path / "text"
    path.write_bytes(content)
    assert f"{path} {complaint}" in refusal(*line(files, "--text", path), status=1)


def test_bad_flags_are_refused(files):
    assert "--text is required" in refusal("eval", files / "coarse", status=2)
    assert "/no/text" in refusal(*line(files, "--text=/no/text"), status=1)
    assert "the float32 reference" in refusal(*line(files, "--against=/no/model"), status=1)
    assert "less than --context" in refusal(*line(files, f"--min-context={CONTEXT}"), status=2)
    assert "context is 2048 tokens" in refusal(*line(files, "--context=4K"), status=1)


def test_whole_distributions_come_in_the_order_of_partial_ones(tmp_path):
    """They are sorted by other code. The reciter's logits are nearly all ties."""
    write_reciter(tmp_path)
    for model, vocab in [(tiny_model(), VOCAB), (tmp_path, WIDTH)]:
        asks = [request(range(20), max_tokens=0, prompt_logprobs=n) for n in (-1, vocab - 1)]
        whole, partial = ([o["top"] for o in each.outputs[:-1]] for each in run(model, asks))
        assert len(whole) == 19
        assert np.array_equal(np.stack(whole)[:, :-1], np.stack(partial))
