"""The adapters suite: a model with adapters on all linears, beside the same without."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from checkpoints import SMOL_1_7B, SMOL_135M, Model
from machine import read_into_page_cache
from random_checkpoint import write_adapter
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import Command, cached, call_for_json, note

ROUNDS = 3
MOST_ADAPTERS = 8
# Streams, adapters, and the tokens of each stream to prefill.
LOADS = [(1, 1, 512), (16, MOST_ADAPTERS, 0)]


@dataclass(frozen=True)
class Case:
    model: Model
    quantization: str | None
    output_len: int
    rank: int = 16


CASES = {
    "bf16": Case(SMOL_1_7B, None, 32),
    "int4": Case(SMOL_1_7B, "int4", 32),
    "135m": Case(SMOL_135M, None, 128),
    "135m-int4": Case(SMOL_135M, "int4", 128),
    "135m-rank8": Case(SMOL_135M, None, 128, rank=8),
    "135m-rank64": Case(SMOL_135M, None, 128, rank=64),
}


def _adapter(case: Case, seed: int) -> Path:
    config = json.loads((case.model.folder() / "config.json").read_text())
    config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    name = f"{case.model.name}-lora{case.rank}-{seed}"
    return cached(name, lambda to: write_adapter(config, case.rank, seed, to))


def _time(case: Case, streams: int, adapters: int, input_len: int, settings: Settings) -> Any:
    read_into_page_cache(case.model.folder())
    command: Command = [
        *(settings.dunlin, "bench", case.model.folder(), "--json", "--repetitions=3"),
        *(f"--threads={settings.threads}", f"--batch-size={streams}"),
        *(f"--input-len={input_len}", f"--output-len={case.output_len}"),
        *([f"--quantization={case.quantization}"] if case.quantization else []),
        *(f"--lora-modules={seed}={_adapter(case, seed)}" for seed in range(adapters)),
    ]
    return call_for_json(command)[0]


def _rows(case: Case, load: tuple[int, int, int], settings: Settings) -> list[dict[str, str]]:
    streams, adapters, input_len = load
    reports: dict[int, list[Any]] = {adapters: [], 0: []}
    for number in range(settings.rounds or ROUNDS):
        note(f"{case.model.name}, {adapters} over {streams} streams: round {number + 1}")
        for count in in_turn(list(reports), number):
            reports[count].append(_time(case, streams, count, input_len, settings))
    rows = []
    for phase in ["decode", "prefill"] if input_len else ["decode"]:
        ours, base = ([each[f"{phase}_tokens_per_s"] for each in reports[n]] for n in reports)
        rows.append(
            {
                "Model": case.model.name,
                "Weights": case.quantization or "bf16",
                "Rank": str(case.rank),
                "Phase": phase,
                "Streams": str(streams),
                "Adapters": str(adapters),
                "Tokens/s": figure(median(ours)),
                "Without": figure(median(base)),
                "Ratio": median_ratio(ours, base),
            }
        )
    return rows


def prepare(cases: Sequence[Case], _settings: Settings) -> None:
    for case in cases:
        for seed in range(MOST_ADAPTERS):
            _adapter(case, seed)


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    caption = (
        "Adapters on all linears, which the streams take in turn: medians of "
        f"{settings.rounds or ROUNDS} rounds."
    )
    rows = (row for case in cases for load in LOADS for row in _rows(case, load, settings))
    return [Table(caption, rows)]
