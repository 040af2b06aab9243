"""The speculation suite: each method beside none, on greedy answers to real prompts."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from checkpoints import SMOL_1_7B, SMOL_135M, Model
from machine import read_into_page_cache
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import Command, cached, call, call_for_json, note

HERE = Path(__file__).parent
ROUNDS = 3
FOUR_TOKENS = "ngram, 3 guesses"
Report = dict[str, Any]


@dataclass(frozen=True)
class Case:
    model: Model
    prompts: str
    methods: tuple[str, ...]
    count: int
    output_len: int
    clients: int = 1


CASES = {
    "chat": Case(SMOL_1_7B, "chat", ("ngram", "draft_model"), 4, 64),
    "edit": Case(SMOL_1_7B, "edit", ("ngram", FOUR_TOKENS), 2, 112),
    "clients": Case(SMOL_1_7B, "chat", ("ngram", "draft_model"), 16, 32, clients=16),
    "135m-chat": Case(SMOL_135M, "chat", ("ngram", "eagle3"), 8, 64),
    "135m-clients": Case(SMOL_135M, "chat", ("ngram", "eagle3"), 16, 96, clients=16),
}


def _eagle3_draft(model: Model, settings: Settings) -> Path:
    def train(folder: Path) -> None:
        command: Command = [sys.executable, HERE / "train_eagle3.py", folder]
        note(call([*command, f"--model={model.source}", f"--dunlin={settings.dunlin}"]))

    return cached(f"{model.name}-eagle3", train)


def _config(method: str, case: Case, settings: Settings) -> str:
    if method == "eagle3":
        return json.dumps({"model": str(_eagle3_draft(case.model, settings))})
    if method == "draft_model":
        return json.dumps({"model": str(SMOL_135M.folder())})
    if method == FOUR_TOKENS:
        return json.dumps({"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1})
    return method if method == "off" else json.dumps({"method": method})


def _time(method: str, case: Case, settings: Settings) -> Report:
    read_into_page_cache(case.model.folder())
    command: Command = [
        *(settings.dunlin, "bench", case.model.folder(), "--json", "--repetitions=1"),
        *(f"--threads={settings.threads}", f"--batch-size={case.clients}"),
        *(f"--prompts={HERE}/prompts/{case.prompts}.jsonl", f"--num-prompts={case.count}"),
        f"--output-len={case.output_len}",
        f"--speculative-config={_config(method, case, settings)}",
    ]
    report: Report = call_for_json(command)[0]
    return report


def _rates(reports: Sequence[Report]) -> list[float]:
    return [report["decode_tokens_per_s"] for report in reports]


def _row(case: Case, method: str, ours: list[Report], plain: list[Report]) -> dict[str, str]:
    round_s = [report["tokens_per_round"] / report["decode_tokens_per_s"] for report in ours]
    return {
        "Model": case.model.name,
        "Prompts": f"{case.count} of {case.prompts}",
        "Clients": str(case.clients),
        "Method": method,
        "Tokens/s": figure(median(_rates(ours))),
        "Without": figure(median(_rates(plain))),
        "Ratio": median_ratio(_rates(ours), _rates(plain)),
        "Guesses a round": f"{median(report['guesses_per_round'] for report in ours):.2f}",
        "Tokens a round": f"{median(report['tokens_per_round'] for report in ours):.2f}",
        "A round's time": median_ratio(round_s, [1 / rate for rate in _rates(plain)]),
    }


def prepare(cases: Sequence[Case], settings: Settings) -> None:
    for case in cases:
        case.model.folder()
        for method in case.methods:
            _config(method, case, settings)


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    rows, flops_per_s = [], 0.0
    rounds = settings.rounds or ROUNDS
    for case in cases:
        # The plain run lies between the others, to be close in time to both.
        order = [case.methods[0], "off", *case.methods[1:]]
        reports: dict[str, list[Report]] = {method: [] for method in order}
        for number in range(rounds):
            note(
                f"{case.model.name}, {case.count} of {case.prompts}: round {number + 1} of {rounds}"
            )
            for method in in_turn(order, number):
                reports[method].append(_time(method, case, settings))
        rows += [_row(case, method, reports[method], reports["off"]) for method in case.methods]
        flops_per_s = max(flops_per_s, *(each["machine_flops_per_s"] for each in reports["off"]))
    caption = (
        f"Decoding with and without speculation: medians of {rounds} rounds. A round's time is "
        f"over that of a step without. Arithmetic's limit is {flops_per_s / 1e9:.0f} GFLOP/s."
    )
    return [Table(caption, rows)]
