"""The peers suite: Dunlin beside the best of llama.cpp, its forks, OpenVINO and vLLM."""

from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any

import chart
import llama_peer
from checkpoints import DEEPSEEK, SMOL_1_7B, SMOL_135M
from engines import SERVED_PROMPT, Case, Dunlin, Engine, LlamaBuild, OpenVino, Vllm, Work
from machine import cpu_name
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import note

PREFILL, DECODE = Work("prefill", 512), Work("decode", 16)
USUAL = (PREFILL, DECODE, Work("decode", 8, 4), Work("decode", 8, 16))
# Filling a context takes minutes, so those cases have one round.
CASES = {
    "bf16": Case(SMOL_1_7B, "bf16", USUAL),
    "serve": Case(SMOL_1_7B, "bf16", (Work("serve", 64, 16),), rounds=1),
    "int8": Case(SMOL_1_7B, "int8", USUAL),
    "int4": Case(SMOL_1_7B, "int4", USUAL),
    "135m": Case(SMOL_135M, "bf16", (Work("decode", 128),)),
    "135m-int4": Case(SMOL_135M, "int4", (Work("decode", 128),)),
    "4k": Case(SMOL_1_7B, "bf16", (PREFILL, DECODE), depth=4096, rounds=1),
    "deepseek": Case(DEEPSEEK, "bf16", (PREFILL,)),
    "deepseek-8k": Case(DEEPSEEK, "bf16", (DECODE,), depth=8192, rounds=1),
}

Rates = dict[tuple[Case, Work], dict[str, list[float]]]  # by engine, then round


def _peers(settings: Settings, stack: ExitStack) -> list[Engine]:
    llama_peer.tool("batched-bench")
    builds = {"llama.cpp": llama_peer.tool("bench"), **settings.llama_builds}
    return [
        *(LlamaBuild(name, path, settings.threads) for name, path in builds.items()),
        OpenVino(settings.threads),
        Vllm(settings.threads, SMOL_1_7B, stack),
    ]


def prepare(cases: Sequence[Case], settings: Settings) -> None:
    with ExitStack() as stack:
        for engine in _peers(settings, stack):
            for case in filter(engine.runs, cases):
                engine.prepare(case)


def _measure(cases: Sequence[Case], ours: Dunlin, settings: Settings) -> Rates:
    rates: Rates = {}
    with ExitStack() as stack:
        engines: list[Engine] = [ours, *_peers(settings, stack)]
        for index, case in enumerate(cases):
            for number in range(min(settings.rounds or case.rounds, case.rounds)):
                for engine in in_turn([each for each in engines if each.runs(case)], number):
                    measured = engine.measure(case)
                    shown = ", ".join(map(figure, measured.values()))
                    note(f"{case.model.name} {case.weights}, {engine.name}: {shown}")
                    for work, rate in measured.items():
                        rates.setdefault((case, work), {}).setdefault(engine.name, []).append(rate)
            if not any(map(engines[-1].runs, cases[index + 1 :])):
                stack.close()  # gives vLLM's memory back
    return rates


def _label(case: Case, work: Work) -> str:
    streams = f", {work.streams} streams" if work.streams > 1 else ""
    after = f" after {case.depth:,}" if case.depth else ""
    model = case.model.name.removeprefix("SmolLM2-").removesuffix("-6-layers")
    return f"{model} {case.weights}: {work.phase}{after}{streams}"


def _limits(ours: Dunlin, case: Case) -> tuple[float, float]:
    """The best that the run's probes saw: bytes, and operations of the case's kind, a second."""
    reports = [(key[0], report) for key, each in ours.reports.items() for report in each]
    return max(report["machine_bytes_per_s"] for _, report in reports), max(
        report["machine_flops_per_s"] for of, report in reports if of.weights == case.weights
    )


def _share(report: dict[str, Any], phase: str, limits: tuple[float, float]) -> float:
    """The least time that the phase's bytes or operations could take, over the time taken."""
    profile = report[f"{phase}_profile"].values()
    bytes_read, flops, ns = (
        sum(op[key] for op in profile) for key in ("bytes", "flops", "nanoseconds")
    )
    return float(max(bytes_read / limits[0], flops / limits[1]) / ns * 1e9)


def _our_share(ours: Dunlin, case: Case, work: Work, rate: float) -> float | None:
    if work.phase != "serve":
        limits = _limits(ours, case)
        return median(_share(report, work.phase, limits) for report in ours.reports[case, work])
    prefills = ours.reports.get((CASES["bf16"], PREFILL))
    if not prefills:
        return None
    per_token = prefills[0]["prefill_flops_per_s"] / prefills[0]["prefill_tokens_per_s"]
    return float(rate * (1 + SERVED_PROMPT / work.tokens) * per_token / _limits(ours, case)[1])


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    ours = Dunlin(settings)
    rates = _measure(cases, ours, settings)
    names = list(dict.fromkeys(name for by_engine in rates.values() for name in by_engine))
    rows, bars = [], []
    for (case, work), by_engine in rates.items():
        medians = {name: median(each) for name, each in by_engine.items()}
        best = max(medians.keys() - {ours.name}, key=medians.__getitem__)
        ratio = median_ratio(by_engine[ours.name], by_engine[best])
        share = _our_share(ours, case, work, medians[ours.name])
        rows.append(
            {
                "Work": _label(case, work),
                **{name: figure(medians[name]) if name in medians else "" for name in names},
                "Against the best": ratio,
                "Share of the limit": f"{share:.0%}" if share else "",
            }
        )
        bars.append(chart.Bar(_label(case, work), float(ratio.split("x")[0]), best))
    title = f"Dunlin's speed over the best peer's: {cpu_name()}, {settings.threads} threads"
    settings.chart.write_text(chart.svg(title, bars))
    note(f"the chart is in {settings.chart}")
    limits = {case.weights: _limits(ours, case) for case, _ in ours.reports}
    caption = "Median tokens per second. The limits are the best that this run measured:" + "".join(
        f" {read / 1e9:.1f} GB/s and {peak / 1e9:.0f} GOP/s for {weights}."
        for weights, (read, peak) in limits.items()
    )
    return [Table(caption, rows)]
