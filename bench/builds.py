"""The builds suite: whether a change kept the bits and the speed of the build before it."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from checkpoints import SMOL_135M
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import BenchError, Command, call, call_for_json, note

ROUNDS = 10
CHATS = (f"--prompts={Path(__file__).parent}/prompts/chat.jsonl", "--num-prompts=1")
PHASES = ("prefill", "decode")
PROMPT = "The dunlin is a small wader. The dunlin breeds in the Arctic. The dunlin"
SAMPLING: list[dict[str, Any]] = [
    {"temperature": 0},
    {"temperature": 0, "repetition_penalty": 1.3, "prompt_logprobs": 2},
    {"temperature": 0.9, "seed": 1, "top_p": 0.9, "top_k": 50, "n": 2},
    {"temperature": 1.2, "seed": 2, "min_p": 0.05, "logit_bias": {"260": 2.5}},
    {"temperature": 0.7, "seed": 3, "frequency_penalty": 0.7, "presence_penalty": -0.3},
    {"temperature": 0, "min_tokens": 20, "bad_words": ["small bird"], "stop_token_ids": [30]},
    {"temperature": 1, "seed": 4, "allowed_token_ids": list(range(200, 400))},
    {"temperature": 1, "seed": 5, "structured_outputs": {"regex": "[a-z]{9}"}},
]


@dataclass(frozen=True)
class Case:
    flags: tuple[str, ...] = ()
    streams: int = 1
    ranks: int = 1
    chats: bool = False  # times only decoding, of real prompts, as speculation needs


CASES = {
    "one": Case(),
    "many": Case(streams=16),
    "int4": Case(("--quantization=int4",)),
    "draft": Case((f"--speculative-config={json.dumps({'model': SMOL_135M.source})}",), chats=True),
    "tp": Case(("-tp=2",), ranks=2),
    "pp": Case(("-pp=2",), streams=16, ranks=2),
}


def _arguments(case: Case, settings: Settings) -> Command:
    threads = max(settings.threads // case.ranks, 1)
    return [SMOL_135M.folder(), *case.flags, f"--threads={threads}"]


def _answers(dunlin: Path, case: Case, settings: Settings) -> dict[str, Any]:
    body = {"prompt": PROMPT, "max_tokens": 32, "logprobs": 5}
    lines = [
        {"custom_id": str(number), "method": "POST", "url": "/v1/completions", "body": body | own}
        for number, own in enumerate(SAMPLING)
    ]
    with tempfile.TemporaryDirectory() as folder:
        requests, replies = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        requests.write_text("".join(json.dumps(line) + "\n" for line in lines))
        call([dunlin, "run-batch", *_arguments(case, settings), "-i", requests, "-o", replies])
        rows = map(json.loads, replies.read_text().splitlines())
        return {row["custom_id"]: row["response"]["body"]["choices"] for row in rows}


def _rates(dunlin: Path, case: Case, settings: Settings) -> dict[str, float]:
    command: Command = [
        *(dunlin, "bench", *_arguments(case, settings), "--json", "--repetitions=1"),
        *(CHATS if case.chats else [f"--input-len={max(256 // case.streams, 32)}"]),
        f"--output-len={max(64 // case.streams, 16)}",
        f"--batch-size={case.streams}",
    ]
    report = call_for_json(command)[0]
    return {phase: report[f"{phase}_tokens_per_s"] for phase in PHASES[case.chats :]}


def _builds(settings: Settings) -> list[Path]:
    if settings.baseline is None:
        raise BenchError("the builds suite needs --baseline, the dunlin command of another build")
    return [settings.dunlin, settings.baseline]


def prepare(_cases: Sequence[Case], _settings: Settings) -> None:
    SMOL_135M.folder()


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    builds = _builds(settings)
    rows = []
    for case in cases:
        name = next(name for name, known in CASES.items() if known == case)
        ours, theirs = (_answers(build, case, settings) for build in builds)
        same = sum(ours[key] == answer for key, answer in theirs.items())
        row = {"Case": f"`{name}`", "Same bits": f"{same} of {len(SAMPLING)}"}
        rates: list[list[dict[str, float]]] = [[], []]
        for number in range(settings.rounds or ROUNDS):
            for side in in_turn([0, 1], number):
                rates[side].append(_rates(builds[side], case, settings))
                note(f"{name}, {builds[side]}: {rates[side][-1]}")
        row |= dict.fromkeys(PHASES, "")
        for phase in rates[0][0]:
            new, old = ([turn[phase] for turn in side] for side in rates)
            row[phase] = f"{figure(median(new))} / {figure(median(old))}, {median_ratio(new, old)}"
        rows.append(row)
    return [Table(f"{SMOL_135M.name}: this build / the baseline, in tokens per second.", rows)]
