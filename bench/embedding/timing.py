"""Times one engine from texts to vectors of unit length, and prints JSON.

Arguments: the engine, the model's folder, threads, Dunlin's dtype, and the engine's own: the path
of libdunlin.so or of the ONNX file, or the server's port.
"""

import base64
import json
import os
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[2]
QUERY = "Where does the dunlin spend the winter?"
TEXTS, QUERIES = 2000, 200
BATCH = 32  # for the peers, of texts that are sorted by length
Embed = Callable[[list[str]], Any]


def corpus() -> list[str]:
    """From a few words to a long paragraph, with a median of 30. None needs cutting."""
    words, draw = (ROOT / "LICENSE").read_text().split(), random.Random(0)
    lengths = [min(max(int(draw.lognormvariate(3.4, 0.8)), 3), 150) for _ in range(TEXTS)]
    starts = [draw.randrange(len(words) - length) for length in lengths]
    return [" ".join(words[s : s + n]) for s, n in zip(starts, lengths, strict=True)]


def with_dunlin(folder: str, threads: int, dtype: str, library: str) -> Embed:
    os.environ["DUNLIN_LIBRARY"] = library
    sys.path.insert(0, str(ROOT / "python"))
    from dunlin import LLM

    llm = LLM(folder, threads=threads, dtype=dtype)
    return lambda texts: [each.outputs.embedding for each in llm.embed(texts, use_tqdm=False)]


def with_server(_folder: str, _threads: int, _dtype: str, port: str) -> Embed:
    connection = HTTPConnection("127.0.0.1", int(port))

    def embed(texts: list[str]) -> Any:
        body = json.dumps({"input": texts, "encoding_format": "base64"}).encode()
        connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
        data = json.load(connection.getresponse())["data"]
        return [np.frombuffer(base64.b64decode(item["embedding"]), np.float32) for item in data]

    return embed


def with_transformers(folder: str, threads: int, *_: str, dtype: str = "float32") -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(folder, device="cpu", model_kwargs={"dtype": dtype})
    return lambda texts: model.encode(texts, batch_size=BATCH, show_progress_bar=False)


def with_onnx(folder: str, threads: int, _dtype: str, file: str) -> Embed:
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(texts: list[str]) -> Any:
        ids = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(texts)), key=lambda index: len(ids[index]))
        vectors = np.empty((len(texts), 384), np.float32)
        for first in range(0, len(order), BATCH):
            batch = order[first : first + BATCH]
            padded = np.zeros((len(batch), len(ids[batch[-1]])), np.int64)
            for row, index in enumerate(batch):
                padded[row, : len(ids[index])] = ids[index]
            mask = (padded > 0).astype(np.int64)
            feeds = {"input_ids": padded, "attention_mask": mask, "token_type_ids": 0 * mask}
            states = session.run(None, feeds)[0]
            vectors[batch] = (mask.astype(np.float32)[:, None] @ states)[:, 0]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


ENGINES: dict[str, Callable[..., Embed]] = {
    "dunlin": with_dunlin,
    "server": with_server,
    "transformers": with_transformers,
    "bfloat16": partial(with_transformers, dtype="bfloat16"),
    "onnx": with_onnx,
}


def seconds(embed: Embed, texts: list[str]) -> float:
    start = time.perf_counter()
    embed(texts)
    return time.perf_counter() - start


def main(engine: str, folder: str, threads: str, dtype: str, own: str) -> None:
    embed, texts = ENGINES[engine](folder, int(threads), dtype, own), corpus()
    sample = np.asarray(embed(texts[:64]), np.float64)[:8].tolist()  # which also warms it
    query_s = median(seconds(embed, [QUERY]) for _ in range(QUERIES))
    rates = {"query": 1 / query_s, "corpus": TEXTS / seconds(embed, texts)}
    json.dump(rates | {"sample": sample}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
