"""The quantized suite: one way to hold weights or the cache beside another, both Dunlin's."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from formats import MODEL
from machine import read_into_page_cache
from suite import Settings, Table, in_turn, median_ratio
from workspace import Command, call_for_json, note

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
FP4 = {"type": "float", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True}
MXFP4 = {
    "quant_method": "compressed-tensors",
    "format": "mxfp4-pack-quantized",
    "ignore": ["lm_head"],
    "config_groups": {"all": {"targets": ["Linear"], "weights": FP4}},
}
FEW_LAYERS = f"--hf-overrides={json.dumps({'num_hidden_layers': 4})}"


def _published_as(config: dict[str, Any]) -> list[str]:
    return ["--load-format=dummy", f"--hf-overrides={json.dumps({'quantization_config': config})}"]


FLAGS = {
    "BF16": [],
    "16-bit BF16": ["--no-compact-bf16"],
    "`fp8`": ["--quantization=fp8"],
    "`int4`": ["--quantization=int4"],
    "AWQ": _published_as(AWQ),
    "MXFP4": _published_as(MXFP4),
    "FP8 cache": ["--kv-cache-dtype=fp8"],
    "Int8 cache": ["--kv-cache-dtype=int8"],
}


@dataclass(frozen=True)
class Case:
    subjects: tuple[str, ...]
    baseline: str
    depth: int = 0
    streams: tuple[int, ...] = (1,)
    has_few_layers: bool = False  # where many runs or a long context would take too long
    rounds: int = 3


CASES = {
    "fp8": Case(("`fp8`",), "16-bit BF16"),
    "four-bits": Case(("AWQ", "MXFP4", "BF16"), "`int4`"),
    "cache": Case(("FP8 cache", "Int8 cache"), "BF16", depth=4096, has_few_layers=True),
    "compact": Case(("BF16",), "16-bit BF16", streams=(1, 4, 16), has_few_layers=True, rounds=10),
}


def _bench(case: Case, name: str, streams: int, settings: Settings) -> dict[str, float]:
    read_into_page_cache(MODEL.folder())
    command: Command = [
        *(settings.dunlin, "bench", MODEL.folder(), "--json", f"--threads={settings.threads}"),
        *(f"--input-len={512 if streams == 1 else 0}", "--output-len=32", "--repetitions=1"),
        *(f"--depth={case.depth}", f"--batch-size={streams}", *FLAGS[name]),
        *([FEW_LAYERS] if case.has_few_layers else []),
    ]
    report: dict[str, float] = call_for_json(command)[0]
    return report


def _rows(case: Case, streams: int, settings: Settings) -> Iterator[dict[str, str]]:
    # The baseline lies between the others, to be close in time to them.
    names = [case.subjects[0], case.baseline, *case.subjects[1:]]
    reports: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for number in range(settings.rounds or case.rounds):
        note(f"{', '.join(names)}: round {number + 1}")
        for name in in_turn(names, number):
            reports[name].append(_bench(case, name, streams, settings))

    def ratio(name: str, key: str) -> str:
        ours, theirs = ([each[key] for each in reports[of]] for of in (name, case.baseline))
        return median_ratio(ours, theirs) if all(ours) else ""

    setting = ["4 layers"] * case.has_few_layers + [f"after {case.depth:,}"] * (case.depth > 0)
    for name in case.subjects:
        loads = (median(each["load_s"] for each in reports[of]) for of in (name, case.baseline))
        yield {
            "Format": name,
            "Over": case.baseline,
            "Setting": ", ".join(setting + [f"{streams} streams"] * (streams > 1)),
            "Prefill": ratio(name, "prefill_tokens_per_s"),
            "Decode": ratio(name, "decode_tokens_per_s"),
            "Loads, s": " and ".join(f"{each:.1f}" for each in loads),
        }


def prepare(_cases: Sequence[Case], _settings: Settings) -> None:
    MODEL.folder()


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    rows = (row for case in cases for each in case.streams for row in _rows(case, each, settings))
    caption = f"Ratios of speed on {MODEL.name}. AWQ and MXFP4 have random codes, and a BF16 head."
    return [Table(caption, rows)]
