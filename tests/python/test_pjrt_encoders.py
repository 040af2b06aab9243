"""What encoders, towers and images' rows do through PJRT beyond the cases of their parity tests."""

import json

import devices
import numpy as np
import pytest
from cli_helpers import dunlin
from library import request, run, run_batches
from pjrt_tools import calls, faked
from serving import Server
from test_pjrt_forward import full_but
from test_pooling import vectors
from test_tower_parity import EVERYTHING, logprobs
from tiny_poolers import TEXTS, expected, pooler
from tiny_towers import chat, tower_model
from tiny_towers import expected as expected_of_tower

pytestmark = pytest.mark.device("pjrt")


@pytest.mark.parametrize("only", full_but(["encoder", "tower", "images", "adapters"], "tower"))
def test_an_accelerators_programs_equal_the_specification(only):
    words = ["check", "--device=pjrt", "--json", f"--only={only}"]
    found = json.loads(dunlin(*words, patience_s=900, **faked(platform="gpu")).stdout)
    assert found["passed"] and found["cases"]
    for case in found["cases"]:
        assert 0 < case["difference_from_specification"] < case["tolerance"] / 2, case


@pytest.mark.parametrize("name", ["roberta", "qwen3"])
def test_pooling_runs_ahead_and_reads_back_only_the_wanted_rows(name, tmp_path):
    """Both take one state of a text. The decoder's texts are also cut across steps."""
    trace, copies = tmp_path / "trace", 5
    flags = ["--dtype=float32", "--max-num-seqs=8", "--max-num-batched-tokens=96"]
    with Server(pooler(name), *flags, environment=faked(platform="gpu", trace=trace)) as server:
        trace.write_text("")
        found = vectors(server, TEXTS * copies, truncate_prompt_tokens=-1)
        names, sizes = zip(*calls(trace), strict=True)
    np.testing.assert_allclose(found, np.tile(expected(name), (copies, 1)), atol=1e-4)
    assert max(sizes) == 16 * 48 * 4
    # A step's states are waited for, the next step is started, and then the first is retired.
    assert " ".join(names).count("download await upload") >= copies


@pytest.mark.full
@pytest.mark.parametrize("case", ["qwen3_vl p2", "qwen3_vl t2+s", "idefics3 d2"])
def test_several_devices_see(case):
    name, mesh = case.split()
    reference = expected_of_tower(name)
    found = logprobs(name, reference, device="pjrt", dtype="float32", **devices.layout(mesh))
    np.testing.assert_allclose(found, reference["logprobs"], atol=1e-3, rtol=0)


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen2_5_vl", "gemma3"])
def test_a_chat_with_images_has_the_same_bits_beside_other_streams(name):
    asked = {"chat": {"messages": chat()}, "sampling": EVERYTHING | {"max_tokens": 4}}
    others = [request([5] * length, max_tokens=30, ignore_eos=True) for length in (3, 150)]
    options = {"device": "pjrt", "dtype": "bfloat16", "max_num_seqs": 4, "max_model_len": 512}
    [alone], [*_, beside] = run_batches(
        tower_model(name), [[asked], [*others, asked]], enable_prefix_caching=False, **options
    )
    [chunked] = run(tower_model(name), [asked], max_num_batched_tokens=24, **options)
    assert alone.error is None and alone.bits() == beside.bits() == chunked.bits()
