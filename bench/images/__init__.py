"""Questions about a picture to SmolVLM-256M, beside transformers."""

import base64
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np
from huggingface_hub import snapshot_download
from PIL import Image

from servers import Server, serving
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import BenchError, Command, cached, call_for_json, note

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
CASES = {"bfloat16": "bfloat16", "float32": "float32"}  # of transformers
SIZES = [(320, 240), (1024, 768), (4032, 3024)]
QUESTION, FOLLOW_UP = "What is in this picture?", "Which colour is the commonest?"
ROUNDS = 3
# Otherwise the peer spends seconds on mapping its large tensors afresh.
KEEP_MEMORY = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 36}"]

Timing = dict[str, float]


def _folder() -> str:
    return snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])


def _pictures() -> list[Path]:
    """One for warming up, and one of each size."""

    def paint(folder: Path) -> None:
        for seed, size in enumerate([SIZES[0], *SIZES]):
            patches = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), np.uint8)
            Image.fromarray(patches).resize(size).save(folder / f"{seed}.jpg", quality=90)

    return sorted(cached("sized-pictures", paint).glob("*.jpg"))


def prepare(_cases: Sequence[str], _settings: Settings) -> None:
    _folder()
    _pictures()


def _ask(server: Server, picture: Path, *later: object) -> Timing:
    start_s = time.perf_counter()
    url = f"data:image/jpeg;base64,{base64.b64encode(picture.read_bytes()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    chat = {"messages": [{"role": "user", "content": parts}, *later], "max_tokens": 1}
    usage = json.loads(b"".join(server.post("/v1/chat/completions", chat)))["usage"]
    return {"first_s": time.perf_counter() - start_s, "tokens": usage["prompt_tokens"]}


def _time_dunlin(settings: Settings) -> list[Timing]:
    later = [{"role": "assistant", "content": "Colours."}, {"role": "user", "content": FOLLOW_UP}]
    command = [str(settings.dunlin), "serve", _folder(), f"--threads={settings.threads}"]
    with serving(command, {}) as server, server.awake():
        return [
            _ask(server, picture) | {"second_s": _ask(server, picture, *later)["first_s"]}
            for picture in _pictures()
        ]


def _time_peer(dtype: str, settings: Settings) -> list[Timing]:
    script = Path(__file__).with_name("timing.py")
    command: Command = [*KEEP_MEMORY, sys.executable, script, _folder(), settings.threads, dtype]
    return list(call_for_json([*command, QUESTION, *_pictures()])[0])


def _cells(ours: Sequence[Timing], theirs: Sequence[Timing]) -> dict[str, str]:
    if ours[0]["tokens"] != theirs[0]["tokens"]:
        raise BenchError(f"the prompts differ: {ours[0]} and {theirs[0]}")
    first, second = ([turn[key] for turn in ours] for key in ("first_s", "second_s"))
    peer = [turn["first_s"] for turn in theirs]
    return {
        "Its first token": figure(median(peer)),
        "Dunlin's": figure(median(first)),
        "Ratio of speed": median_ratio(peer, first),
        "Dunlin's for a second question": f"{median(second):.3f}",
    }


def _rows(dtype: str, settings: Settings) -> Iterator[dict[str, str]]:
    ours: list[list[Timing]] = []
    theirs: list[list[Timing]] = []
    for number in range(settings.rounds or ROUNDS):
        note(f"{MODEL}, beside {dtype}: round {number + 1}")
        for turns in in_turn([ours, theirs], number):
            turns.append(_time_dunlin(settings) if turns is ours else _time_peer(dtype, settings))
    for index, (width, height) in enumerate(SIZES, 1):
        cells = _cells([turn[index] for turn in ours], [turn[index] for turn in theirs])
        yield {"Pixels": f"{width:,} by {height:,}", "Dtype of transformers": dtype} | cells


def run(cases: Sequence[str], settings: Settings) -> list[Table]:
    caption = f"{MODEL}: seconds from a JPEG to the first token."
    return [Table(caption, (row for dtype in cases for row in _rows(dtype, settings)))]
