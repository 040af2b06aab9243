"""The ranks suite: two ranks beside one process with as many threads in all."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from checkpoints import SMOL_1_7B
from machine import read_into_page_cache
from suite import Settings, Table, figure, in_turn, median_ratio, megabytes
from workspace import BenchError, Command, call_for_json, note, words

ROUNDS = 3
PHASES = ("prefill", "decode")


@dataclass(frozen=True)
class Case:
    flag: str
    streams: int
    input_len: int
    output_len: int


CASES = {"tp": Case("-tp=2", 1, 512, 32), "pp": Case("-pp=2", 16, 128, 8)}


def _rates(case: Case, flags: Sequence[str], settings: Settings) -> list[float]:
    command: Command = [
        *(settings.dunlin, "bench", SMOL_1_7B.folder(), "--json", "--repetitions=1"),
        *flags,
        *(f"--input-len={case.input_len}", f"--output-len={case.output_len}"),
    ]
    report = call_for_json([*command, f"--batch-size={case.streams}"])[0]
    return [report[f"{phase}_tokens_per_s"] for phase in PHASES]


def _note_peaks(pid: int, peaks: dict[int, int]) -> None:
    with suppress(OSError):
        _, found, rest = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
        peaks[pid] = 1024 * int(rest.split()[0]) if found else peaks.get(pid, 0)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                _note_peaks(int(child), peaks)


def _peak_bytes(flags: Sequence[str], settings: Settings) -> int:
    """Of the largest process, in answering a prompt of about 256 tokens."""
    command: Command = [settings.dunlin, "run", SMOL_1_7B.folder(), "bird " * 226, *flags]
    quiet = subprocess.DEVNULL
    peaks: dict[int, int] = {}
    command = [*command, "--max-tokens=8", "--ignore-eos"]
    with subprocess.Popen(words(command), stdin=quiet, stdout=quiet) as process:
        while process.poll() is None:
            _note_peaks(process.pid, peaks)
            time.sleep(0.05)
    if process.returncode != 0:
        raise BenchError(f"dunlin run {' '.join(flags)} failed")
    return max(peaks.values())


def prepare(_cases: Sequence[Case], _settings: Settings) -> None:
    read_into_page_cache(SMOL_1_7B.folder())


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    each = max(settings.threads // 2, 1)
    alone = (f"--threads={2 * each}",)
    alone_bytes = _peak_bytes(alone, settings)
    rows = []
    for case in cases:
        spread = (case.flag, f"--threads={each}")
        rates: dict[tuple[str, ...], list[list[float]]] = {alone: [], spread: []}
        for number in range(settings.rounds or ROUNDS):
            for flags in in_turn(list(rates), number):
                rates[flags].append(_rates(case, flags, settings))
                note(f"{' '.join(flags)}: {rates[flags][-1]}")
        row = {"Layout": f"`{case.flag}`", "Prompts": f"{case.streams} x {case.input_len}"}
        for index, phase in enumerate(PHASES):
            two, one = ([turn[index] for turn in rates[flags]] for flags in (spread, alone))
            row[phase] = f"{figure(median(two))} / {figure(median(one))}, {median_ratio(two, one)}"
        peak = _peak_bytes(spread, settings)
        row["Peak memory, MB"] = (
            f"{megabytes(peak)} / {megabytes(alone_bytes)}, {peak / alone_bytes:.0%}"
        )
        rows.append(row)
    return [Table(f"{SMOL_1_7B.name}: two ranks / one process, in tokens per second.", rows)]
