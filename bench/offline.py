"""The dense, shapes and gguf suites: `dunlin bench` beside llama.cpp's llama-bench."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import llama_peer
from checkpoints import DEEPSEEK, PHI, SMOL_1_7B, SMOL_135M, Model
from llama_peer import Test
from machine import read_into_page_cache
from suite import Settings, Table, figure, in_turn, median_ratio, megabytes
from workspace import Command, call_for_json, note

TRIAL_DEPTH = 1024  # the deepest context that the peer fills once for each of its settings


@dataclass(frozen=True)
class Case:
    model: Model
    input_len: int
    output_len: int
    depth: int = 0
    rounds: int = 3
    repetitions: int = 1  # within a round
    kind: str | None = None  # of a GGUF file that both engines run; None: each its own BF16

    @property
    def name(self) -> str:
        return f"{self.model.name} {self.kind}" if self.kind else self.model.name

    def theirs(self) -> Path:
        return llama_peer.gguf(self.model, self.kind or "BF16")

    def ours(self) -> Path:
        return self.theirs() if self.kind else self.model.folder()

    def tests(self) -> list[Test]:
        phases = {"prefill": self.input_len, "decode": self.output_len}
        return [Test(phase, tokens, self.depth) for phase, tokens in phases.items() if tokens]


DENSE = {
    "135m": Case(SMOL_135M, 512, 64, repetitions=3),
    "1.7b": Case(SMOL_1_7B, 512, 32),
}
SHAPES = {
    "deepseek": Case(DEEPSEEK, 512, 32),
    "phi": Case(PHI, 512, 16),
    # Filling the context takes minutes, so each engine does it once and repeats only the decoding.
    "deepseek-8k": Case(DEEPSEEK, 0, 16, depth=8192, rounds=1, repetitions=3),
}
GGUF = {kind.lower(): Case(SMOL_1_7B, 512, 32, kind=kind) for kind in ("Q4_K_M", "Q8_0")}


@dataclass
class Result:
    case: Case
    reports: list[dict[str, Any]] = field(default_factory=list)  # Dunlin's, one per round
    peer_settings: dict[Test, str] = field(default_factory=dict)
    peer_rates: dict[Test, list[float]] = field(default_factory=dict)
    peer_peak_bytes: int = 0

    def ours(self, key: str) -> list[float]:
        return [report[key] for report in self.reports]


def _run_dunlin(result: Result, settings: Settings) -> None:
    case, folder = result.case, result.case.ours()
    read_into_page_cache(folder)
    command: Command = [
        *(settings.dunlin, "bench", folder, "--json", "--threads", str(settings.threads)),
        *(f"--input-len={case.input_len}", f"--output-len={case.output_len}"),
        *(f"--depth={case.depth}", f"--repetitions={case.repetitions}"),
    ]
    result.reports.append(call_for_json(command)[0])


def _try_peer(
    result: Result, test: Test, candidates: Sequence[str], threads: int
) -> tuple[str, float]:
    """Gives the fastest of the settings, and its tokens per second."""
    rates = {}
    for flags in candidates:
        rates[flags], peak = llama_peer.time_test(
            result.case.theirs(), test, flags, threads, result.case.repetitions
        )
        result.peer_peak_bytes = max(result.peer_peak_bytes, peak)
    if len(rates) > 1:
        note(f"llama.cpp, {test.phase} at depth {test.depth}, tokens per second: {rates}")
    return max(rates.items(), key=lambda item: item[1])


def _run_peer(result: Result, settings: Settings) -> None:
    """The first round tries all of the peer's settings, and later ones keep the fastest."""
    chosen = result.peer_settings
    for test in result.case.tests():
        if test not in chosen and test.depth > TRIAL_DEPTH:
            trial = replace(test, depth=TRIAL_DEPTH)
            chosen[test], _ = _try_peer(result, trial, llama_peer.SETTINGS, settings.threads)
        candidates = [chosen[test]] if test in chosen else llama_peer.SETTINGS
        chosen[test], rate = _try_peer(result, test, candidates, settings.threads)
        result.peer_rates.setdefault(test, []).append(rate)


def _run_case(case: Case, settings: Settings) -> Result:
    result = Result(case)
    rounds = settings.rounds or case.rounds
    for number in range(rounds):
        note(f"{case.name} at depth {case.depth}: round {number + 1} of {rounds}")
        for run_engine in in_turn([_run_dunlin, _run_peer], number):
            run_engine(result, settings)
    return result


def _speed_row(result: Result, test: Test, limits: dict[str, float]) -> dict[str, str]:
    ours, theirs = result.ours(f"{test.phase}_tokens_per_s"), result.peer_rates[test]
    resource = "flops" if test.phase == "prefill" else "bytes"
    share = median(result.ours(f"{test.phase}_{resource}_per_s")) / limits[resource]
    after = f" after {test.depth:,}" if test.depth else ""
    return {
        "Model": result.case.name,
        "Test": f"{test.phase} {test.tokens}{after}",
        "Dunlin": figure(median(ours)),
        "llama.cpp": figure(median(theirs)),
        "Ratio": median_ratio(ours, theirs),
        "Dunlin's share of the limit": f"{share:.0%}",
        "llama.cpp's": f"{share * median(theirs) / median(ours):.0%}",
        "Its settings": f"`{result.peer_settings[test]}`",
        "Rounds x runs": f"{len(ours)} x {result.case.repetitions}",
    }


def _memory_row(result: Result) -> dict[str, str]:
    peak = max(result.ours("peak_rss_bytes"))
    weights, kv = result.ours("weight_bytes")[0], result.ours("kv_bytes_in_use")[0]
    return {
        "Model": result.case.name,
        "Context": f"{result.case.depth:,}",
        "Dunlin's peak": megabytes(peak),
        "Weights": megabytes(weights),
        "KV in use": megabytes(kv),
        "The rest": megabytes(peak - weights - kv),
        "llama.cpp's peak": megabytes(result.peer_peak_bytes),
        "Dunlin's load, s": figure(median(result.ours("load_s"))),
    }


def prepare(cases: Sequence[Case], _settings: Settings) -> None:
    llama_peer.tool("bench")
    for case in cases:
        case.model.folder()
        case.theirs()


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    results = [_run_case(case, settings) for case in cases]
    limits = {
        resource: max(max(result.ours(f"machine_{resource}_per_s")) for result in results)
        for resource in ("flops", "bytes")
    }
    caption = (
        f"Median tokens per second: Dunlin's {results[0].reports[0]['kernels']} kernels beside the "
        f"llama.cpp of {llama_peer.PACKAGE} {llama_peer.VERSION}. The limits are the best measured "
        f"in this run: {limits['flops'] / 1e9:.0f} GFLOP/s for prefill and "
        f"{limits['bytes'] / 1e9:.1f} GB/s for decode. Shares count only the work on weights."
    )
    speeds = [_speed_row(each, test, limits) for each in results for test in each.case.tests()]
    memory = [_memory_row(result) for result in results]
    return [Table(caption, speeds), Table("Resident memory, in MB.", memory)]
