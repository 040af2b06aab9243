"""The quantized suite: the speed of weights quantised at load, beside llama.cpp's types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

import llama_peer
from formats import BF16, MODEL, Format
from llama_peer import Test
from machine import read_into_page_cache
from suite import Settings, Table, figure, in_turn, median_ratio, megabytes
from workspace import Command, call_for_json, note

ROUNDS = 3
PREFILL, DECODE = TESTS = Test("prefill", 512), Test("decode", 32)


@dataclass
class Entry:
    """One engine with one format."""

    name: str
    ours: Format | None  # None for one of llama.cpp's types
    weight_bytes: int = 0
    rates: dict[Test, list[float]] = field(default_factory=lambda: {test: [] for test in TESTS})
    load_s: list[float] = field(default_factory=list)


def _run_dunlin(entry: Entry, case: Format, settings: Settings) -> None:
    read_into_page_cache(MODEL.folder())
    command: Command = [
        *(settings.dunlin, "bench", MODEL.folder(), "--json", f"--threads={settings.threads}"),
        *(f"--input-len={PREFILL.tokens}", f"--output-len={DECODE.tokens}", "--repetitions=1"),
    ]
    report = call_for_json([*command, *case.flags()])[0]
    entry.weight_bytes = report["weight_bytes"]
    entry.load_s.append(report["load_s"])
    for test in TESTS:
        entry.rates[test].append(report[f"{test.phase}_tokens_per_s"])


def _run_peer(entry: Entry, chosen: dict[Test, str], settings: Settings) -> None:
    """The peer's settings concern attention, not weights, so its first turn picks them for all."""
    entry.weight_bytes = llama_peer.size(MODEL, entry.name).weight_bytes
    file = llama_peer.gguf(MODEL, entry.name)
    for test in TESTS:
        rates = {
            flags: llama_peer.time_test(file, test, flags, settings.threads, 1)[0]
            for flags in ([chosen[test]] if test in chosen else llama_peer.SETTINGS)
        }
        chosen[test], rate = max(rates.items(), key=lambda item: item[1])
        entry.rates[test].append(rate)


def _speed_row(entry: Entry, parameters: int) -> dict[str, str]:
    return {
        "Engine": "Dunlin" if entry.ours else "llama.cpp",
        "Format": entry.name,
        "Bits per weight": f"{8 * entry.weight_bytes / parameters:.2f}",
        "Weights, MB": megabytes(entry.weight_bytes),
        **{f"{test.phase} {test.tokens}": figure(median(entry.rates[test])) for test in TESTS},
        "Load, s": figure(median(entry.load_s)) if entry.load_s else "",
    }


def _ratio_row(entry: Entry, other: Entry) -> dict[str, str]:
    return {
        "Dunlin's": entry.name,
        "Over": f"its own {other.name}" if other.ours else f"llama.cpp's {other.name}",
        **{test.phase: median_ratio(entry.rates[test], other.rates[test]) for test in TESTS},
        "bytes": f"{entry.weight_bytes / other.weight_bytes:.3f}x",
    }


def prepare(cases: Sequence[Format], _settings: Settings) -> None:
    llama_peer.tool("bench")
    for kind in ["BF16", *(kind for case in cases for kind in case.peers)]:
        llama_peer.size(MODEL, kind)


def run(cases: Sequence[Format], settings: Settings) -> list[Table]:
    entries: dict[str, Entry] = {}
    for case in cases:
        entries[case.name] = Entry(case.name, case)
        entries |= {kind: Entry(kind, None) for kind in case.peers}
    chosen: dict[Test, str] = {}
    rounds = settings.rounds or ROUNDS
    for number in range(rounds):
        for entry in in_turn(list(entries.values()), number):
            note(f"{MODEL.name} in {entry.name}: round {number + 1} of {rounds}")
            if entry.ours:
                _run_dunlin(entry, entry.ours, settings)
            else:
                _run_peer(entry, chosen, settings)

    caption = f"{MODEL.name}: median tokens per second, of {rounds} rounds." + "".join(
        f" llama.cpp's {test.phase} is with `{flags}`." for test, flags in chosen.items()
    )
    parameters = llama_peer.size(MODEL, "BF16").parameters
    speeds = Table(caption, [_speed_row(entry, parameters) for entry in entries.values()])
    ratios = [
        _ratio_row(entries[case.name], entries[other])
        for case in cases
        for other in (BF16.name, *case.peers)
        if other in entries and other != case.name
    ]
    return [speeds, Table("Ratios of speed and of size.", ratios)] if ratios else [speeds]
