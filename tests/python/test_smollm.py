"""A published model, SmolLM2-135M-Instruct, against transformers. `pytest -s` shows the figures."""

import shutil
from functools import cache

import devices
import numpy as np
import pytest
from checkpoint_files import Tensor, edit_json, read_json, read_tensors, write_tensors
from library import request, run, run_batches
from parity import divergences, log_softmax
from paths import smol_folder
from serving import Server
from tiny import cached

pytestmark = pytest.mark.heavy
model_folder = cache(smol_folder)

QUESTION = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
TEXT = (
    QUESTION
    + """The capital of France is Paris.<|im_end|>
<|im_start|>user
Tell me about a shore bird, then show some code.<|im_end|>
<|im_start|>assistant
The dunlin is a small wader that breeds in the Arctic and spends the winter on mudflats, where
flocks of thousands turn in the air as if they were one animal. An adult weighs about 50 grams.

```python
def median(values: list[float]) -> float:
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
```

If 3x + 7 = 22, then x = 5, and 17 * 23 = 391. The ferry leaves at 06:45 on 2 March 2019.
Le bécasseau variable passe l'hiver sur nos côtes. Der Alpenstrandläufer frisst Würmer.
Чернозобик живёт в тундре. 黑腹滨鹬在海边觅食。 🐦🌊
{"species": "Calidris alpina", "count": 1204, "ringed": false}
"Did you count them all?" she asked. "No," he said, "the tide came in."<|im_end|>
"""
)


def mean_kl(expected, found):
    return float(divergences(expected, found).mean())


def encode(text):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(model_folder() / "tokenizer.json")).encode(text).ids


def write_reference(folder):
    import torch
    from transformers import AutoModelForCausalLM

    def scores(dtype):
        model = AutoModelForCausalLM.from_pretrained(model_folder(), dtype=dtype)
        return log_softmax(model, encode(TEXT))

    exact = scores(torch.float32)
    np.savez(folder / "reference", exact=exact, bfloat16_kl=mean_kl(exact, scores(torch.bfloat16)))


@pytest.fixture(scope="module")
def reference():
    return dict(np.load(cached("smollm-reference", write_reference, __file__) / "reference.npz"))


def distributions(**options):
    scoring = request(encode(TEXT), prompt_logprobs=-1, logprobs=-1, max_tokens=1)
    return run(model_folder(), [scoring], **options)[0].distributions()


def test_float32_equals_transformers(reference):
    error = np.abs(distributions(dtype="float32") - reference["exact"]).max()
    print(f"largest error over {reference['exact'].shape} log-probabilities: {error:.2e}")
    assert error < 1e-3


def test_default_dtype_is_as_close_as_transformers_bfloat16(reference):
    found = mean_kl(reference["exact"], distributions())
    print(f"mean KL: {found:.2e}; transformers' bfloat16: {reference['bfloat16_kl']:.2e}")
    assert found <= reference["bfloat16_kl"]


def test_rounded_queries_lose_less_than_the_int8_cache_itself(reference):
    cache_alone, found = (
        mean_kl(reference["exact"], distributions(kv_cache_dtype="int8", dtype=dtype))
        for dtype in ("float32", "auto")
    )
    print(f"mean KL with an int8 cache: {found:.2e}; under float32: {cache_alone:.2e}")
    assert found < 2 * cache_alone


def write_as_phi3(source, folder):
    for path in source.glob("*.json"):
        shutil.copyfile(path, folder / path.name)
    edit_json(folder, model_type="phi3", architectures=["Phi3ForCausalLM"])
    tensors = read_tensors(source)
    for layer in range(read_json(folder)["num_hidden_layers"]):
        for block, fused, names in [
            ("self_attn", "qkv", ["q", "k", "v"]),
            ("mlp", "gate_up", ["gate", "up"]),
        ]:
            prefix = f"model.layers.{layer}.{block}"
            parts = [tensors.pop(f"{prefix}.{name}_proj.weight") for name in names]
            tensors[f"{prefix}.{fused}_proj.weight"] = Tensor(
                parts[0].dtype,
                [sum(part.shape[0] for part in parts), parts[0].shape[1]],
                b"".join(part.data for part in parts),
            )
    write_tensors(folder, tensors)


def test_phi3_layout_gives_the_same_answers(tmp_path):
    write_as_phi3(model_folder(), tmp_path)
    requests = [
        request(encode(QUESTION), temperature=0, max_tokens=12, logprobs=20),
        request(encode(TEXT)[:100], seed=1, max_tokens=12, logprobs=20, prompt_logprobs=20),
    ]
    original, rewritten = run(model_folder(), requests), run(tmp_path, requests)
    (tmp_path / "model.safetensors").unlink()
    assert rewritten[0].stats["model"]["model_type"] == "phi3"
    assert "Paris" in rewritten[0].text
    assert [result.bits() for result in rewritten] == [result.bits() for result in original]


@pytest.mark.full
@pytest.mark.device("pjrt")
def test_served_through_pjrt(reference):
    tokens = encode(TEXT)
    flags = ["--dtype", "float32", "--max-num-batched-tokens", 64, "--max-model-len", 512]
    variables = devices.variables("pjrt") | {"XLA_FLAGS": ""}
    with Server(model_folder(), *flags, environment=variables) as server:
        question = [{"role": "user", "content": "What is the capital of France?"}]
        answer = server.client.chat.completions.create(model="m", messages=question, temperature=0)
        echoed = server.client.completions.create(
            model="m", prompt=tokens, logprobs=1, echo=True, max_tokens=0
        )
    prompt = echoed.choices[0].logprobs.token_logprobs[1:]
    error = np.abs(prompt - reference["exact"][range(len(prompt)), tokens[1:]]).max()
    print(f"largest error over {len(prompt)} log-probabilities: {error:.2e}")
    assert "Paris" in answer.choices[0].message.content and error < 1e-3


@pytest.mark.full
@pytest.mark.device("pjrt")
def test_the_same_bits_in_each_bucket_of_pjrt(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    tokens = encode(TEXT)
    requests = [
        request(tokens[i : 8 * i + 9], seed=i, max_tokens=12 - i, logprobs=5) for i in range(12)
    ]
    options = {"device": "pjrt", "max_num_batched_tokens": 64, "enable_prefix_caching": False}
    together, *alone = run_batches(model_folder(), [requests, *zip(requests[::3])], **options)
    assert [result.bits() for result in together[::3]] == [result.bits() for [result] in alone]
