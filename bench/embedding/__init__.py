"""Embedding with all-MiniLM-L6-v2, beside sentence-transformers and ONNX Runtime."""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
from huggingface_hub import hf_hub_download

from servers import serving
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import call, call_for_json, note

MODEL, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
CASES = {"auto": "auto", "float32": "float32"}  # Dunlin's --dtype
PEERS = {"transformers": "sentence-transformers", "onnx": "ONNX Runtime"}
ROUNDING_PEERS = {"bfloat16": "sentence-transformers in BF16"}  # beside auto, which rounds too
OURS = {"dunlin": "Dunlin", "server": "Dunlin's server"}
MEASURES = {"corpus": "2,000 texts, per second", "query": "One query, per second"}
ROUNDS = 3


def _files(settings: Settings) -> tuple[str, str]:
    folder = call([settings.dunlin, "pull", MODEL]).splitlines()[-1]
    return folder, hf_hub_download(EXPORT, "onnx/model.onnx")


def prepare(_cases: Sequence[str], settings: Settings) -> None:
    _files(settings)


def _turn(engine: str, dtype: str, files: tuple[str, str], settings: Settings) -> dict[str, float]:
    script = [sys.executable, Path(__file__).with_name("timing.py"), engine]
    timing = [*map(str, script), files[0], str(settings.threads), dtype]
    if engine != "server":
        library = settings.dunlin.with_name("libdunlin.so")
        return dict(call_for_json([*timing, files[1] if engine == "onnx" else library])[0])
    flags = ["--dtype", dtype, "--threads", str(settings.threads)]
    with serving([settings.dunlin, "serve", files[0], *flags], {}) as server, server.awake():
        return dict(call_for_json([*timing, server.port])[0])


def _table(dtype: str, settings: Settings) -> Table:
    peers = PEERS | (ROUNDING_PEERS if dtype == "auto" else {})
    files, engines = _files(settings), OURS | peers
    turns: dict[str, list[dict[str, float]]] = {engine: [] for engine in engines}
    for number in range(settings.rounds or ROUNDS):
        for engine in in_turn(list(engines), number):
            turns[engine].append(turn := _turn(engine, dtype, files, settings))
            note(f"{engines[engine]}: {[round(turn[key]) for key in MEASURES]} per second")
    rows = []
    for engine, name in engines.items():
        row = {"Engine": name}
        for key, heading in MEASURES.items():
            rates = {each: [turn[key] for turn in turns[each]] for each in engines}
            best = max((rates[peer] for peer in peers), key=median)
            ratio = f", {median_ratio(rates[engine], best)}" if engine in OURS else ""
            row[heading] = figure(median(rates[engine])) + ratio
        off = np.subtract(turns[engine][0]["sample"], turns["transformers"][0]["sample"])
        rows.append(row | {"Largest difference": f"{np.abs(off).max():.0e}"})
    return Table(f"{MODEL}, with Dunlin's dtype {dtype}. Ratios are to the fastest peer.", rows)


def run(cases: Sequence[str], settings: Settings) -> list[Table]:
    return [_table(dtype, settings) for dtype in cases]
