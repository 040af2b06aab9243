"""The peers suite: Dunlin beside the best of llama.cpp, its forks, OpenVINO and vLLM."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import chart
from checkpoints import DEEPSEEK, GEMMA4_MOE, QWEN3_5_MOE, QWEN3_MOE, SMOL_1_7B, SMOL_135M, Model
from engines import (
    GAP,
    GGUF_TYPES,
    SERVE,
    Case,
    Dunlin,
    Engine,
    Figures,
    LlamaBuild,
    OpenVino,
    Vllm,
    Work,
)
from machine import cpu_name
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import FAILURES, note

ROUNDS = 3
PREFILL, DECODE, LONG_DECODE = Work("prefill", 512), Work("decode", 32), Work("decode", 128)
USUAL = (PREFILL, DECODE, Work("decode", 12, 4), Work("decode", 12, 16))
# vLLM's cases come first, since it holds its memory until its last.
CASES = {
    "bf16": Case(SMOL_1_7B, "bf16", USUAL),
    "4k": Case(SMOL_1_7B, "bf16", (DECODE,), depth=4096),
    "serve": Case(SMOL_1_7B, "bf16", (SERVE, GAP)),
    "int8": Case(SMOL_1_7B, "int8", USUAL),
    "int4": Case(SMOL_1_7B, "int4", USUAL),
    "135m": Case(SMOL_135M, "bf16", (LONG_DECODE,)),
    "135m-int4": Case(SMOL_135M, "int4", (LONG_DECODE,)),
    "qwen3-moe": Case(QWEN3_MOE, "int4", (PREFILL, LONG_DECODE)),
    "qwen3.5-moe": Case(QWEN3_5_MOE, "int4", (PREFILL, LONG_DECODE)),
    "gemma4-moe": Case(GEMMA4_MOE, "int4", (PREFILL, LONG_DECODE)),
    "deepseek": Case(DEEPSEEK, "bf16", (PREFILL,)),
    "deepseek-8k": Case(DEEPSEEK, "bf16", (DECODE,), depth=8192),
}
CAPTION = (
    "Median tokens per second, summed over the streams. Two figures in a cell are for "
    f"{' and '.join(GGUF_TYPES['int4'])}. A row's limit is a plain read or the best multiply-add, "
    "whichever binds, as measured in Dunlin's process after each of its turns."
)


@dataclass
class Entry:
    """One engine's turns at one case."""

    engine: Engine
    turns: list[Figures] = field(default_factory=list)
    has_failed: bool = False

    def of(self, work: Work) -> list[float]:
        return [turn[work] for turn in self.turns]

    def cell(self, work: Work) -> str:
        return "failed" if self.has_failed else figure(median(self.of(work)))


def _peers(settings: Settings, vllm: Vllm) -> list[Engine]:
    peers: list[Engine] = []
    for name, path in {"llama.cpp": None, **settings.llama_builds}.items():
        flash: dict[tuple[Model, bool], bool] = {}
        kinds = (kind for kinds in GGUF_TYPES.values() for kind in kinds)
        peers += [LlamaBuild(name, path, settings.threads, kind, flash) for kind in kinds]
    return [*peers, OpenVino(settings.threads), vllm]


def prepare(cases: Sequence[Case], settings: Settings) -> None:
    for engine in _peers(settings, Vllm(settings.threads, SMOL_1_7B, ExitStack())):
        for case in filter(engine.runs, cases):
            try:
                engine.prepare(case)
            except FAILURES as error:
                note(f"{engine.name} cannot be set up for {case.model.name}: {error}")


def _take_turns(case: Case, engines: Sequence[Engine], rounds: int) -> list[Entry]:
    entries = [Entry(engine) for engine in engines if engine.runs(case)]
    for number in range(rounds):
        for entry in in_turn([each for each in entries if not each.has_failed], number):
            who = f"{case.model.name} {case.weights}, {entry.engine.name}"
            try:
                entry.turns.append(entry.engine.measure(case, number))
                note(f"{who}: {', '.join(map(figure, entry.turns[-1].values()))}")
            except FAILURES as error:
                entry.has_failed = True
                note(f"{who} failed: {error}")
    return entries


def _label(case: Case, work: Work) -> str:
    model = re.sub(r"^SmolLM2-|-\d+-layers$", "", case.model.name)
    what = {SERVE: "serving", GAP: "99th-percentile gap in ms"}.get(work, work.phase)
    after = f" after {case.depth:,}" if case.depth else ""
    streams = f", {work.streams} streams" if work.streams > 1 else ""
    return f"{model} {case.weights}: {what}{after}{streams}"


def _limit(reports: Sequence[dict[str, Any]], phase: str) -> str:
    """The least time that the phase's bytes or operations could take, over the time taken."""
    bounds = []
    for resource, unit in (("bytes", "GB/s"), ("flops", "GOP/s")):
        limit = median(report[f"machine_{resource}_per_s"] for report in reports)
        profiles = [report[f"{phase}_profile"].values() for report in reports]
        share = median(
            sum(op[resource] for op in each) / sum(op["nanoseconds"] for op in each) * 1e9 / limit
            for each in profiles
        )
        bounds.append((share, f"{share:.0%} of {limit / 1e9:,.0f} {unit}"))
    return max(bounds)[1]


def _lead(work: Work, ours: Entry, peers: Sequence[Entry]) -> tuple[str, str] | None:
    """The ratio to the best peer, above 1 if Dunlin is ahead, and that peer's name."""
    finished = [peer for peer in peers if not peer.has_failed]
    if ours.has_failed or not finished:
        return None
    best = (min if work is GAP else max)(finished, key=lambda peer: median(peer.of(work)))
    over, under = (best, ours) if work is GAP else (ours, best)
    return median_ratio(over.of(work), under.of(work)), best.engine.name


def _rows(cases: Sequence[Case], settings: Settings) -> Iterator[dict[str, str]]:
    title = f"Dunlin's speed over the best peer's: {cpu_name()}, {settings.threads} threads"
    bars = []
    with ExitStack() as stack:
        dunlin, vllm = Dunlin(settings), Vllm(settings.threads, SMOL_1_7B, stack)
        engines = [dunlin, *_peers(settings, vllm)]
        for index, case in enumerate(cases):
            entries = _take_turns(case, engines, settings.rounds or ROUNDS)
            if not any(map(vllm.runs, cases[index + 1 :])):
                vllm.stop()
            for work in case.works:
                row = {"Work": _label(case, work)}
                for name in dict.fromkeys(engine.name for engine in engines):
                    own = [entry for entry in entries if entry.engine.name == name]
                    row[name] = " / ".join(entry.cell(work) for entry in own)
                lead = _lead(work, entries[0], entries[1:])
                reports = dunlin.reports.get((case, work))
                row["Against the best"] = lead[0] if lead else ""
                row["Share of the limit"] = _limit(reports, work.phase) if reports else ""
                if lead:
                    bars.append(chart.Bar(row["Work"], float(lead[0].split("x")[0]), lead[1]))
                    settings.chart.write_text(chart.svg(title, bars))
                yield row
    if bars:
        note(f"the chart is in {settings.chart}")


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    return [Table(CAPTION, _rows(cases, settings))]
