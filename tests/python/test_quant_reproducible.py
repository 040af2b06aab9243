"""Output is the same to the bit however it is scheduled, in every class of weights and KV type."""

import devices
import numpy as np
import pytest
from library import request, run, run_batches
from quantized import PROMPT, checkpoint, float_model, heavy_but
from tiny import VOCAB

CHECKPOINT = {"activation_quant": "checkpoint"}
# A quantised checkpoint or a float model, and options.
SETUPS = {
    "fp8": (checkpoint, "fp8-block-oblong", {}),
    "fp8-rounded-latent": (checkpoint, "fp8-deepseek-ragged", CHECKPOINT),
    "int8": (checkpoint, "gptq8", {}),
    "w8a8": (checkpoint, "w8a8-ragged", {}),
    "w8a8-experts": (checkpoint, "w8a8-moe", {}),
    "int4-ordered": (checkpoint, "gptq4-ordered", {}),
    "int4-ordered-bfloat16": (checkpoint, "gptq4-ordered", {"dtype": "bfloat16"}),
    "int4-ordered-float32": (checkpoint, "gptq4-ordered", {"dtype": "float32"}),
    "int4-ordered-avx2": (checkpoint, "gptq-moe", {"isa": "avx2"}),
    "int4-portable": (checkpoint, "awq-group-40", {"isa": "portable"}),
    "mxfp4": (checkpoint, "mxfp4", {}),
    "nvfp4": (checkpoint, "nvfp4", {}),
    "nvfp4-rounded": (checkpoint, "nvfp4", CHECKPOINT),
    "mixed": (checkpoint, "ct-mixed", {}),
    **{f"to-{to}": (float_model, "llama", {"quantization": to}) for to in ("fp8", "int8", "int4")},
    **{
        f"{kind}-cache-{name}": (float_model, name, {"kv_cache_dtype": kind})
        for kind in ("fp8", "int8")
        for name in ("llama", "gpt_oss", "deepseek")
    },
}
LIGHT = ["fp8", "w8a8", "int4-ordered", "mxfp4", "fp8-cache-deepseek", "int8-cache-llama"]
SAMPLING = {"max_tokens": 8, "logprobs": -1, "seed": 5, "ignore_eos": True}
SCORED = request(PROMPT, prompt_logprobs=-1, **SAMPLING)
PLAIN = request(PROMPT, **SAMPLING)
OTHERS = [
    request(np.random.default_rng(length).integers(3, VOCAB, length), **SAMPLING)
    for length in (1, 2, 7, 19, 40, 75)
]


@pytest.mark.parametrize("setup", heavy_but(SETUPS, *LIGHT))
def test_threads_chunks_batches_and_the_cache_change_no_bit(setup):
    make, name, options = SETUPS[setup]
    is_xla = devices.current() == "pjrt"
    if is_xla and options.get("dtype") == "float32":
        pytest.skip("XLA orders F32 sums by the size of a step, as docs/devices.md says")
    model = make(name)
    (cold,), (warm,), (scored,) = run_batches(
        model, [[PLAIN], [PLAIN], [SCORED]], threads=1, **options
    )
    assert cold.outputs[0]["cached"] == 0 < warm.outputs[0]["cached"]
    assert warm.bits() == cold.bits()

    # XLA's programs for a single row sum in another order, so BF16 steps are padded to two.
    for threads, step in [(1, 2 if is_xla else 1), (2, 3), (3, 17), (2, 101)]:
        limits = {"max_num_batched_tokens": step, "max_num_seqs": min(step, 8)}
        batch = [*OTHERS[:3], SCORED, *OTHERS[3:]] if step > 1 else [SCORED]
        results = run(model, batch, threads=threads, **limits, **options)
        assert results[batch.index(SCORED)].bits() == scored.bits(), (threads, step)
