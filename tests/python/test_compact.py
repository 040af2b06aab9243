"""BF16 weights in 12 bits give the products of plain ones, also with weights far out of range."""

import shutil

import numpy as np
import pytest
from library import TIERS, request, run
from tiny import tiny_model


@pytest.fixture(scope="module")
def outliers(tmp_path_factory):
    import torch
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(tiny_model("qwen3"), tmp_path_factory.mktemp("compact") / "model")
    tensors = {name: t.bfloat16() for name, t in load_file(folder / "model.safetensors").items()}
    for name, tensor in tensors.items():
        if name.endswith("_proj.weight"):
            # The table spans 16 exponents, which the small weights fill, so the large ones escape.
            small = tensor * 2.0**-12 * 4.0 ** -(torch.arange(tensor.shape[1]) % 4)
            small = torch.where(small.abs() < 2.0**-25, 2.0**-25, small).bfloat16()
            small.view(-1)[::701] = 4
            tensors[name] = small
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("isa", TIERS)
@pytest.mark.parametrize("length", [1, 4, 9, 120])
def test_escapes_reach_the_products(outliers, length, isa):
    asked = request(range(3, 3 + length), prompt_logprobs=-1, logprobs=-1, max_tokens=1, seed=0)
    compact, plain = (
        run(outliers, [asked], isa=isa, dtype="float32", compact_bf16=on)[0].distributions()
        for on in (True, False)
    )
    assert np.abs(compact - plain).max() < 1e-4


@pytest.mark.parametrize("isa", TIERS)
def test_unpacking_once_or_for_each_tile_gives_the_same_bits(outliers, isa):
    asked = request(range(3, 123), prompt_logprobs=-1, logprobs=-1, max_tokens=1, seed=0)
    whole, chunked = (
        run(outliers, [asked], isa=isa, max_num_batched_tokens=step, max_num_seqs=1)[0].bits()
        for step in (128, 3)
    )
    assert whole == chunked
