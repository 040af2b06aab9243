"""The steps for work other than plain generation: an encoder, a tower and adapters."""

import base64
import json
import random
import struct
import time
import zlib
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import random_checkpoint
from card.checks import card_server, compare_bits, prompt
from card.session import Session
from card.shapes import BERT_LARGE, LLAMA_8B, QWEN3_VL_TOWER, last_layers
from card.speed import bench
from servers import Server
from suite import figure
from workspace import BenchError, cached

RANK, ADAPTERS, ROUNDS = 16, 8, 3
_IMAGE = "<|image_pad|>"
_TEMPLATE = f"{{% for part in messages[0].content %}}{_IMAGE}{{% endfor %}}"


def _timed(server: Server, path: str, body: dict[str, Any]) -> tuple[Any, float]:
    start_s = time.perf_counter()
    answer = json.loads(b"".join(server.post(path, body)))
    return answer, time.perf_counter() - start_s


def _embed(server: Server, texts: list[list[int]]) -> tuple[list[str], float]:
    answer, seconds = _timed(
        server, "/v1/embeddings", {"input": texts, "encoding_format": "base64"}
    )
    return [item["embedding"] for item in answer["data"]], seconds


def time_encoder(session: Session) -> None:
    sizes = session.sizes
    texts = [prompt(seed, sizes.context - seed % 32) for seed in range(sizes.streams)]
    with card_server(
        session, [session.config_only(BERT_LARGE), "--load-format", "dummy"]
    ) as server:
        (alone,), _ = _embed(server, texts[-1:])
        rounds = [_embed(server, texts) for _ in range(ROUNDS)]
    if any(vectors[-1] != alone for vectors, _ in rounds):
        raise BenchError("a text's vector differs alone and among others")
    rate = sum(map(len, texts)) / median(seconds for _, seconds in rounds)
    work = f"BERT-large through HTTP: {len(texts)} texts of up to {sizes.context} tokens"
    session.add(work, f"{figure(rate)} tokens/s, with the same bits as alone")


def _noise(seed: int, side: int) -> str:
    """A PNG as a data URL."""
    generator = random.Random(seed)
    rows = b"".join(b"\0" + generator.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND"
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _write_seeing_model(session: Session, folder: Path) -> None:
    """Its decoder has only the layers that the tower adds to, so the time is the tower's."""
    text = session.sizes.shape(last_layers(LLAMA_8B, 3)) | {"model_type": "qwen3_vl_text"}
    text |= {"vocab_size": 512, "rope_scaling": {"rope_type": "default", "mrope_interleaved": True}}
    del text["architectures"]
    tower = session.sizes.shape(QWEN3_VL_TOWER) | {"out_hidden_size": text["hidden_size"]}
    config = {"architectures": ["Qwen3VLForConditionalGeneration"], "model_type": "qwen3_vl"}
    files = {
        "config.json": {
            **config,
            "text_config": text,
            "vision_config": tower,
            "image_token_id": 256,
        },
        "preprocessor_config.json": {"size": {"shortest_edge": 1024, "longest_edge": 1 << 20}},
        "tokenizer_config.json": {"chat_template": _TEMPLATE},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    random_checkpoint.write_byte_tokenizer(folder / "tokenizer.json", 256, _IMAGE)


def _look(server: Server, seed: int, side: int) -> float:
    part = {"type": "image_url", "image_url": {"url": _noise(seed, side)}}
    body = {"messages": [{"role": "user", "content": [part]}], "max_tokens": 1}
    answer, seconds = _timed(server, "/v1/chat/completions", body)
    if answer["usage"]["prompt_tokens"] != (side // 32) ** 2:
        raise BenchError(f"an image of {side} by {side} pixels took {answer['usage']}")
    return seconds


def time_tower(session: Session) -> None:
    side = session.sizes.image_side
    folder = cached("seeing", lambda to: _write_seeing_model(session, to))
    with card_server(session, [folder, "--load-format", "dummy"]) as server:
        seconds = median(_look(server, seed, side) for seed in range(ROUNDS))
    work = f"Qwen3-VL-8B's tower through HTTP: a new image of {side} by {side} pixels"
    session.add(work, f"{figure(seconds * 1e3)} ms to the first token")


def _adapter_flags(session: Session, count: int) -> list[str | int]:
    """Each has weights of its own, since equal ones would share a slot."""
    write = partial(random_checkpoint.write_adapter, session.sizes.shape(LLAMA_8B), RANK)
    return [f"--lora-modules={n}={cached(f'adapter-{n}', partial(write, n))}" for n in range(count)]


def check_adapter_bits(session: Session) -> None:
    """A slot changes its adapter between replays of one graph."""
    model = [session.llama, "--max-loras", 2, *_adapter_flags(session, 3)]
    compare_bits(session, ", three adapters in two slots", model, adapters=["0", "1", "2"])


def time_adapters(session: Session) -> None:
    sizes = session.sizes
    for streams, count, tokens in [(1, 1, sizes.prefill), (sizes.neighbours, ADAPTERS, 0)]:
        flags: list[str | int] = ["--batch-size", streams, "--input-len", tokens]
        base = bench(session, session.llama, flags)
        ours = bench(session, session.llama, [*flags, *_adapter_flags(session, count)])
        for phase in ["decode", "prefill"] if tokens else ["decode"]:
            rate, without = (report[f"{phase}_tokens_per_s"] for report in (ours, base))
            work = f"{phase.title()} with adapters of rank {RANK}: {count} over {streams} streams"
            session.add(work, f"{figure(rate)} tokens/s, {rate / without:.0%} of that without")
