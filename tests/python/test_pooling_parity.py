"""Every family, pooling mode and head against sentence-transformers, on every executor.

The CPU runs them all in `make test`. An accelerator runs the QUICK ones there, the rest in `full`.
"""

import json
import subprocess

import devices
import numpy as np
import pytest
from paths import DUNLIN
from serving import PATIENCE_S
from tiny_poolers import QUERY, TEXTS, VARIANTS, expected, pooler

QUICK = {"cpu": VARIANTS} | dict.fromkeys(["pjrt", "cuda"], ("bert-reranker", "llama"))
# By the number of labels: the path, the field of the texts, and that of a result.
ROUTES = [
    ("/v1/embeddings", "input", "embedding"),
    ("/score", "documents", "score"),
    ("/classify", "input", "probs"),
]
# Few programs to compile, and a decoder's texts in several chunks.
SMALL_STEPS = ["--max-num-seqs=4", "--max-num-batched-tokens=32"]


def results(folder, name, device, batches, *flags):
    """Through run-batch, with a line for each batch of texts."""
    labels = VARIANTS[name].labels
    url, inputs, key = ROUTES[min(labels, 2)]
    with open(folder / "in", "w") as lines:
        for index, texts in enumerate(batches):
            body = {inputs: texts, "truncate_prompt_tokens": -1} | {"queries": QUERY}
            print(json.dumps({"custom_id": str(index), "url": url, "body": body}), file=lines)
    (folder / "out").unlink(missing_ok=True)
    words = [DUNLIN, "run-batch", pooler(name), "-i", folder / "in", "-o", folder / "out", *flags]
    variables = devices.inherited() | devices.variables(device)
    done = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr
    replies = map(json.loads, (folder / "out").read_text().splitlines())
    by_line = {int(reply["custom_id"]): reply["response"]["body"]["data"] for reply in replies}
    return np.array([item[key] for index in range(len(batches)) for item in by_line[index]])


@pytest.mark.parametrize("name, device", devices.cases(VARIANTS, QUICK))
def test_float32_matches_sentence_transformers(tmp_path, name, device):
    found = results(tmp_path, name, device, [TEXTS], "--dtype=float32", *SMALL_STEPS)
    np.testing.assert_allclose(found, expected(name), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name, device", devices.cases(["bert", "llama", "qwen3"], QUICK))
def test_a_vector_does_not_depend_on_its_batch(tmp_path, name, device):
    # XLA orders an F32 product's sums by the size of the step.
    flags = ["--dtype=bfloat16"] * (device == "pjrt")
    singly = [[text] for text in TEXTS]
    alone = results(tmp_path, name, device, singly, *flags, *SMALL_STEPS, "--threads=1")
    assert np.abs(alone - expected(name)).max() < 0.03 * np.abs(alone).max()
    copies = 50 if device == "cpu" else 2
    together = results(tmp_path, name, device, [TEXTS[::-1] * copies, TEXTS], *flags)
    np.testing.assert_array_equal(together, [*[*alone[::-1]] * copies, *alone])


@pytest.mark.heavy
@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=pytest.mark.device("cpu")),
        pytest.param("pjrt", marks=[pytest.mark.device("pjrt"), pytest.mark.full]),
    ],
)
@pytest.mark.parametrize("layout", ["-tp", "-pp", "-dp"])
def test_a_decoder_embeds_on_several_ranks(tmp_path, layout, device):
    flags = ["--dtype=float32", *SMALL_STEPS, layout, "2"]
    found = results(tmp_path, "llama", device, [TEXTS[:3], TEXTS[3:]], *flags)
    np.testing.assert_allclose(found, expected("llama"), atol=1e-4)
