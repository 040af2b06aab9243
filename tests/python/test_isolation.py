"""No request spoils or holds up another."""

import shutil

import numpy as np
import pytest
from checkpoint_files import read_tensors, write_tensors
from library import NATIVE_TIERS, request, run, run_batches
from tiny import VOCAB, tiny_model

EMBEDDING = "model.embed_tokens.weight"
POISONS = {3: 0x7FC0, 4: 0x7F80, 5: 0x7F7F}  # BF16: NaN, infinity, the largest number
PROMPT = np.random.default_rng(5).integers(10, VOCAB, 50).tolist()
SCORED = {"temperature": 0, "max_tokens": 4, "logprobs": 5, "allowed_token_ids": PROMPT}


def poisoned(variant, tmp_path):
    folder = shutil.copytree(tiny_model(variant), tmp_path / "model")
    tensors = read_tensors(folder)
    table = np.frombuffer(tensors[EMBEDDING].data, "<u2").reshape(tensors[EMBEDDING].shape).copy()
    for token, bits in POISONS.items():
        table[token] = bits
    tensors[EMBEDDING] = tensors[EMBEDDING]._replace(data=table.tobytes())
    write_tensors(folder, tensors)
    return folder


@pytest.mark.parametrize(
    "cache",
    [{}, {"dtype": "float32"}, {"kv_cache_dtype": "fp8"}, {"kv_cache_dtype": "int8"}],
    ids=str,
)
@pytest.mark.parametrize(
    ("variant", "form"),
    [("llama", {}), ("gpt_oss", {}), ("deepseek_v3", {}), ("deepseek_v3", {"mla": "expanded"})],
    ids=str,
)
def test_values_that_are_not_finite_reach_no_other_request(variant, form, cache, tmp_path):
    folder = poisoned(variant, tmp_path)
    rows = read_tensors(folder)[EMBEDDING].floats()[PROMPT]
    huge = rows.copy()
    huge[33] = np.copysign(3.4e38, huge[33])
    pairs = [
        [request([*PROMPT[:at], token, *PROMPT[at:]], **SCORED), request(PROMPT, **SCORED)]
        for token in POISONS
        for at in (32, 33)
    ]
    pairs += [[{"embeddings": each.tolist(), "sampling": SCORED} for each in (huge, rows)]]
    # Each pair has its own pages: the bad request fills the first, and the clean one reads it.
    batches = [
        [{**each, "sampling": {**SCORED, "cache_salt": str(index)}}]
        for index, pair in enumerate(pairs)
        for each in pair
    ]
    for isa in {NATIVE_TIERS[0], NATIVE_TIERS[-1]}:
        # Steps of 31 tokens put rows from both sides of the page's end into one tile.
        options = {"threads": 1, "isa": isa, "max_num_batched_tokens": 31, **form, **cache}
        [alone], *results = run_batches(folder, [[request(PROMPT, **SCORED)], *batches], **options)
        assert "fp8" in cache.values() or "NaN" in results[0][0].error
        for [clean] in results[1::2]:
            assert clean.bits() == alone.bits() and clean.outputs[0]["cached"] == 32


@pytest.mark.parametrize("variant", ["llama", "deepseek_v3", "gpt_oss"])
def test_a_nan_stays_out_of_its_batch_and_of_reused_pages(variant, tmp_path):
    folder = poisoned(variant, tmp_path)
    good, bad = request(PROMPT, **SCORED), request([7, 3, *PROMPT * 2], **SCORED)
    [clean] = run(folder, [good])
    [before, failed, beside], _, [after] = run_batches(
        folder, [[good, bad, good], [bad], [good]], enable_prefix_caching=False
    )
    assert "NaN" in failed.error and not failed.outputs
    assert before.bits() == beside.bits() == after.bits() == clean.bits()
