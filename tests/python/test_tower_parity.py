"""Every tower against transformers and its processors, two images in a chat, on every executor.

`make test` runs the QUICK ones, and `full` the rest.
"""

import devices
import numpy as np
import pytest
from library import run
from parity import divergences
from tiny_towers import ADJUSTMENTS, DECODED, TOWERS, chat, expected, tower_model

QUICK = {
    "cpu": ["idefics3", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "gemma3", "gemma4", "gemma4-moe"],
    "pjrt": ["qwen2_5_vl"],
    "cuda": ["qwen2_5_vl"],
}
EVERYTHING = {"temperature": 0, "logprobs": -1, "prompt_logprobs": -1, "ignore_eos": True}


def logprobs(name, reference, more=None, **options):
    """Checks that the prompt is the processor's."""
    asked = {"chat": {"messages": chat(), **(more or {})}}
    asked["sampling"] = EVERYTHING | {"max_tokens": DECODED}
    [result] = run(tower_model(name), [asked], max_num_seqs=2, max_model_len=512, **options)
    assert result.error is None
    prompt = [output["token"] for output in result.outputs if output["is_prompt"]]
    assert prompt == reference["prompt"][1:].tolist()
    return result.distributions()


@pytest.mark.parametrize("name, device", devices.cases(TOWERS, QUICK))
def test_float32_matches_transformers(name, device):
    reference = expected(name)
    found = logprobs(name, reference, device=device, dtype="float32")
    np.testing.assert_allclose(found, reference["logprobs"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("name, device", devices.cases(TOWERS, QUICK))
def test_the_default_dtype_stays_near(name, device):
    reference = expected(name)
    found = logprobs(name, reference, device=device)[:-DECODED]
    assert divergences(reference["logprobs"][:-DECODED], found).mean() < 5e-3


@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_the_processor_is_adjusted_by_a_request_or_on_opening(name):
    reference, settings = expected(name, "adjusted"), {"mm_processor_kwargs": ADJUSTMENTS[name]}
    assert len(reference["prompt"]) != len(expected(name)["prompt"])
    for found in (
        logprobs(name, reference, settings, dtype="float32"),
        logprobs(name, reference, dtype="float32", **settings),
    ):
        np.testing.assert_allclose(found, reference["logprobs"], atol=1e-3, rtol=0)


@pytest.mark.heavy
@pytest.mark.device("cpu", "cuda")
@pytest.mark.parametrize(
    "name, layout",
    [
        ("qwen3_vl", "p2"),
        pytest.param("qwen3_vl", "t2+s", marks=pytest.mark.full),
        pytest.param("gemma4-moe", "p2", marks=pytest.mark.full),
        pytest.param("gemma3", "t2", marks=pytest.mark.full),
        pytest.param("idefics3", "d2", marks=pytest.mark.full),
    ],
)
def test_several_ranks_see(name, layout):
    reference = expected(name)
    found = logprobs(name, reference, dtype="float32", **devices.layout(layout))
    np.testing.assert_allclose(found, reference["logprobs"], atol=1e-3, rtol=0)
