"""Tokenising beside the `tokenizers` library, from a text to a Python list, by CPU time.

Run it after `make`, with the packages of requirements.txt: python3 bench/tokenizing.py
"""

import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

from patterns import ROOT, SIZE, repeated

os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ.setdefault("DUNLIN_LIBRARY", str(ROOT / "build/libdunlin.so"))
sys.path.insert(0, str(ROOT / "python"))

import dunlin
from tokenizers import Tokenizer

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "BPE",
    "sentence-transformers/all-MiniLM-L6-v2": "WordPiece",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "Unigram",
}
# Small letters of Latin, Greek, Cyrillic and Arabic; Hiragana; ideographs; Hangul.
SCRIPTS = [(0x61, 26), (0x3B1, 25), (0x430, 32), (0x628, 19), (0x3041, 86), (0x4E00, 3000)]
SCRIPTS += [(0xAC00, 1000)]
DOCUMENT_CHARACTERS, ROUNDS = 2000, 3


def many_scripts() -> str:
    draw = random.Random(0)
    words = []
    for first, count in draw.choices(SCRIPTS, k=SIZE // 12):
        words.append("".join(chr(first + draw.randrange(count)) for _ in range(draw.randint(2, 8))))
    return " ".join(words)


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def rates(ours: dunlin.Tokenizer, theirs: Tokenizer, text: str) -> list[str]:
    documents = [
        text[start : start + DOCUMENT_CHARACTERS]
        for start in range(0, len(text), DOCUMENT_CHARACTERS)
    ]
    ways: list[Callable[[], object]] = [
        lambda: [ours.encode(document) for document in documents],
        lambda: [each.ids for each in theirs.encode_batch_fast(documents)],
    ]
    if ways[0]() != ways[1]():
        raise SystemExit(f"{ours.name_or_path}: the ids differ")
    return [f"{len(text.encode()) / 1e6 / least_seconds(way):.1f} MB/s" for way in ways]


def measure(name: str, texts: list[str]) -> list[str]:
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json"]
    folder = Path(snapshot_download(name, allow_patterns=files))
    file = str(folder / "tokenizer.json")
    cells = [
        f"{least_seconds(lambda: dunlin.get_tokenizer(folder)):.2f} s",
        f"{least_seconds(lambda: Tokenizer.from_file(file)):.2f} s",
    ]
    ours, theirs = dunlin.get_tokenizer(folder), Tokenizer.from_file(file)
    theirs.no_truncation()
    theirs.no_padding()
    return cells + [cell for text in texts for cell in rates(ours, theirs, text)]


def main() -> None:
    texts = [repeated("docs/*.md"), many_scripts()]
    heads = [f"{what}: Dunlin | Library" for what in ("Load", "These docs", "Many scripts")]
    print(f"| Tokenizer | {' | '.join(heads)} |\n{'|---' * 7}|")
    for name, kind in MODELS.items():
        print(f"| {name.partition('/')[2]} ({kind}) | {' | '.join(measure(name, texts))} |")


if __name__ == "__main__":
    main()
