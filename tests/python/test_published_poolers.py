"""Published embedders and a reranker against sentence-transformers. `pytest -s` shows figures."""

import json
import os
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from paths import DUNLIN, ROOT, smol_folder
from serving import PATIENCE_S, Server
from tiny import cached

pytestmark = pytest.mark.heavy

MINI = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LARGER = ["intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
QUERY = "Where does the dunlin spend the winter?"
TEXTS = [
    "The dunlin winters on MUDFLATS, and weighs 48.5 g.",
    "Le bécasseau variable passe l'hiver sur nos côtes. Der Alpenstrandläufer frißt Würmer.",
    "Чернозобик зимует на илистых отмелях.",
    "黑腹滨鹬在海边越冬。ハマシギは干潟で冬を越す。민물도요는 갯벌에서 겨울을 난다.",
    "يقضي الدريجة الشتاء على السواحل. डनलिन सर्दियों में तट पर रहता है। นกชายเลน",
    "  ﬁve\u00a0ｗｉｄｅ\ttabs\n🐦 [SEP] İstanbul\u200b ",
    "",
    (ROOT / "LICENSE").read_text()[:4000],
]


@cache
def folder_of(name):
    return subprocess.check_output([DUNLIN, "pull", name], text=True).strip()


def write_reference(name, folder):
    from sentence_transformers import CrossEncoder, SentenceTransformer

    if name == RERANKER:
        model, inputs = CrossEncoder(folder_of(name)), [(QUERY, text) for text in TEXTS]
        values = model.predict(inputs, batch_size=1)
    else:
        model, inputs = SentenceTransformer(folder_of(name)), TEXTS
        values = model.encode(inputs, batch_size=1)
    ids = [model.preprocess([each])["input_ids"][0].tolist() for each in inputs]
    (folder / "reference").write_text(json.dumps([ids, values.tolist()]))


def reference(name):
    folder = cached(name.split("/")[1], lambda to: write_reference(name, to), __file__)
    return json.loads((folder / "reference").read_text())


@pytest.mark.parametrize(
    "name", [MINI, RERANKER, *(pytest.param(name, marks=pytest.mark.full) for name in LARGER)]
)
def test_ids_and_values_are_those_of_sentence_transformers(name):
    ids, wanted = reference(name)
    cut = {"truncate_prompt_tokens": -1}
    for dtype in ("float32", "auto"):
        with Server(folder_of(name), "--dtype", dtype) as server:
            if name == RERANKER:
                reply = server.post("/score", {"queries": QUERY, "documents": TEXTS, **cut})
                found = [item["score"] for item in reply["data"]]
            else:
                reply = server.post("/v1/embeddings", {"input": TEXTS, **cut})
                found = [item["embedding"] for item in reply["data"]]
                by_ids = server.post("/v1/embeddings", {"input": ids})["data"]
                assert [item["embedding"] for item in by_ids] == found
        assert reply["usage"]["prompt_tokens"] == sum(map(len, ids))
        distance = np.abs(np.subtract(found, wanted)).max()
        print(f"{name}, {dtype}: off by at most {distance:.1e}")
        assert distance < (1e-4 if dtype == "float32" else 0.02 * np.abs(wanted).max())


def test_the_langchain_example_answers_from_the_right_note():
    with (
        Server(folder_of(MINI)) as embedder,
        Server(folder_of(RERANKER)) as reranker,
        Server(smol_folder()) as chat,
    ):
        servers = {"embedder": embedder, "reranker": reranker, "chat": chat}
        flags = [f"--{name}={server.url}/v1" for name, server in servers.items()]
        script = [sys.executable, ROOT / "examples/langchain_rag.py", "Where do dunlins breed?"]
        alone = {"PATH": os.environ["PATH"], "LANGSMITH_TRACING": "false", "NO_PROXY": "*"}
        said = subprocess.check_output([*script, *flags], text=True, env=alone, timeout=PATIENCE_S)
    source, answer = said.split("Answer:")
    assert source == "Source: The dunlin breeds in the Arctic tundra.\n"
    assert "Arctic" in answer
