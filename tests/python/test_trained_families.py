"""Granite and SmolLM3 with their published weights, against transformers in float32."""

from pathlib import Path

import numpy as np
import pytest
from parity import log_softmax
from quantized import PROSE, scores
from tiny import cached

pytestmark = [pytest.mark.heavy, pytest.mark.device("cpu")]
TOKENS = 48


def download(model):
    from huggingface_hub import snapshot_download

    patterns = ["*config.json", "tokenizer.json", "model*.safetensors*"]
    return Path(snapshot_download(model, allow_patterns=patterns))


def write_reference(source, folder):
    """One module at a time is in float32, so that 3B parameters fit a small machine."""
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM

    def widen(module, _):
        module.weight = torch.nn.Parameter(stored[module].float(), requires_grad=False)

    def forget(module, *_):
        module.weight = stored[module]

    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    stored = {module: module.weight for module in model.modules() if hasattr(module, "weight")}
    for module in stored:
        module.register_forward_pre_hook(widen)
        module.register_forward_hook(forget)
    tokens = Tokenizer.from_file(str(source / "tokenizer.json")).encode(PROSE).ids[:TOKENS]
    np.savez(folder / "reference", tokens=tokens, expected=log_softmax(model, tokens))


@pytest.mark.parametrize(
    "model",
    [
        "ibm-granite/granite-4.0-350m",
        pytest.param("HuggingFaceTB/SmolLM3-3B", marks=pytest.mark.full),
    ],
)
def test_published_weights_equal_transformers(model):
    source = download(model)
    name = f"{model.split('/')[1]}-{source.name[:8]}"
    reference = np.load(
        cached(name, lambda to: write_reference(source, to), __file__) / "reference.npz"
    )
    found = scores(source, [reference["tokens"].tolist()], dtype="float32", max_model_len=256)
    print(f"{model}: largest difference {np.abs(found - reference['expected']).max():.1e}")
    assert np.abs(found - reference["expected"]).max() < 1e-3
