"""What adapters do through PJRT beyond test_adapters.py's cases."""

import numpy as np
import pytest
from library import run
from peft_adapters import NAMES, PROMPT, adapters_of, edited, reference
from pjrt_tools import as_an_accelerator, calls, faked
from serving import COMPLETIONS, Server
from test_adapters import Q, decoding, replacing, scoring
from test_parity import SMALL_STEPS
from tiny import tiny_model

pytestmark = pytest.mark.device("pjrt")
ONE_BUCKET = SMALL_STEPS | {"device": "pjrt", "max_num_batched_tokens": 8}


@pytest.mark.heavy
def test_an_accelerator_takes_the_blocks_of_many_adapters_in_several_turns():
    """These have 11 blocks and a turn takes 8, so the last adapter lies in both."""
    kinds = ["patterns", "all", "patterns", "some", "patterns"]
    modules = [f"{i}={adapters_of('llama') / kind}" for i, kind in enumerate(kinds)]
    jobs = [scoring(name, PROMPT[:9]) for name in [None, *map(str, range(len(kinds)))]]
    options = {"dtype": "float32", "max_num_seqs": 8, "max_num_batched_tokens": 64}
    with as_an_accelerator():
        found = run(tiny_model(), jobs, lora_modules=modules, **ONE_BUCKET | options)
    for kind, result in zip(["base", *kinds], found, strict=True):
        assert np.abs(result.distributions() - reference("llama")[kind][:9]).max() < 1e-3


def test_an_adapter_beyond_bf16_reaches_no_other_row(tmp_path):
    def overflow(tensors, config):
        largest = np.finfo(np.float32).max
        replacing(f"{Q}.lora_B.weight", lambda x: np.full_like(x, largest))(tensors, config)
        config["lora_alpha"] = config["r"]

    options = ONE_BUCKET | {"lora_modules": [f"huge={edited(tmp_path, overflow)}"]}
    job = decoding(None, 3)
    [alone] = run(tiny_model(), [job], **options)
    _, beside = run(tiny_model(), [decoding("huge", 3), job], **options)
    assert beside.bits() == alone.bits()


def test_adapters_are_loaded_and_swapped_without_compiling(tmp_path):
    trace = tmp_path / "trace"
    variables = faked(trace=trace) | {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
    flags = ["--enable-lora", "--max-loras=1", "--max-num-batched-tokens=8", "--max-num-seqs=4"]
    with Server(tiny_model(), *flags, "--dtype=float32", environment=variables) as server:
        trace.write_text("")
        for name in NAMES:
            body = {"lora_name": name, "lora_path": str(adapters_of("llama") / name)}
            assert server.request("POST", "/v1/load_lora_adapter", body).status == 200
            body = {"model": name, "prompt": PROMPT[:9], "max_tokens": 1, "temperature": 0}
            [choice] = server.post(COMPLETIONS, body | {"logprobs": 0})["choices"]
            best = reference("llama")[name][8].max()
            assert choice["logprobs"]["token_logprobs"] == [pytest.approx(best, abs=1e-3)]
        names = {name for name, _ in calls(trace)}
    assert "execute" in names and not names & {"compile", "load"}
