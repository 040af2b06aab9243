"""The fidelity suite: what each format loses, by `dunlin eval` and by llama-perplexity.

Both score the same tokens of the same text, each against its own run of the unquantised weights.
The text was written by a language model for this purpose, so that no model knows it by heart.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_peer
from formats import MODEL, Format
from suite import Settings, Table
from workspace import BenchError, Command, cached, call, call_for_json, last_lines, note

TEXT = Path(__file__).with_suffix(".txt")
CONTEXT, WINDOWS = 512, 2
MIN_CONTEXT = CONTEXT // 2 + 1  # llama-perplexity scores nothing earlier in a window

# Dunlin's keys, and where llama-perplexity prints the same figures.
PEER_FIGURES = {
    "perplexity": r"Mean PPL\(Q\)\s*:\s*([\d.]+)",
    "reference_perplexity": r"Mean PPL\(base\)\s*:\s*([\d.]+)",
    "kl_divergence": r"Mean\s+KLD:\s*(-?[\d.]+) ±",
    "top1_agreement": r"Same top p:\s*([\d.]+)",
}


def _cache_name(what: str) -> str:
    digest = hashlib.sha256(TEXT.read_bytes()).hexdigest()[:8]
    return f"{MODEL.name}-fidelity-{digest}-{WINDOWS}x{CONTEXT}-{what}"


def _perplexity(kind: str, base: Path, settings: Settings) -> Command:
    return [
        *(llama_peer.tool("perplexity"), "-m", llama_peer.gguf(MODEL, kind), "-f", TEXT),
        *("-c", CONTEXT, "-b", CONTEXT, "--chunks", WINDOWS, "-t", settings.threads),
        *("--no-warmup", "--no-escape", "--kl-divergence-base", base),
    ]


def _peer_base(settings: Settings) -> Path:
    def save(folder: Path) -> None:
        call(_perplexity("BF16", folder / "base", settings))

    return cached(_cache_name(f"{llama_peer.VERSION}-base"), save) / "base"


def _peer_figures(kind: str, settings: Settings) -> dict[str, float]:
    def measure(folder: Path) -> None:
        command = [*_perplexity(kind, _peer_base(settings), settings), "--kl-divergence"]
        (folder / "log").write_text(call(command))

    log = (cached(_cache_name(f"{llama_peer.VERSION}-{kind}"), measure) / "log").read_text()
    figures = {"bits_per_weight": llama_peer.size(MODEL, kind).bits_per_weight}
    for key, pattern in PEER_FIGURES.items():
        found = re.search(pattern, log)
        if not found:
            raise BenchError(f"llama-perplexity gave no {key} for {kind}:\n{last_lines(log)}")
        figures[key] = float(found[1]) / (100 if key == "top1_agreement" else 1)
    return figures


def _evaluate(settings: Settings, *flags: str | Path) -> Any:
    command: Command = [
        *(settings.dunlin, "eval", MODEL.folder(), "--text", TEXT, "--json"),
        *(f"--context={CONTEXT}", f"--min-context={MIN_CONTEXT}", f"--max-windows={WINDOWS}"),
        *(f"--threads={settings.threads}", *flags),
    ]
    return call_for_json(command)[0]


def _reference(settings: Settings) -> Path:
    def save(folder: Path) -> None:
        _evaluate(settings, "--save", folder / "reference")

    return cached(_cache_name("dunlin"), save) / "reference"


def _row(engine: str, name: str, figures: dict[str, float]) -> dict[str, str]:
    return {
        "Engine": engine,
        "Format": name,
        "Bits per weight": f"{figures['bits_per_weight']:.2f}",
        "Mean KL divergence": f"{figures['kl_divergence']:.5f}",
        "Top-1 agreement": f"{figures['top1_agreement']:.1%}",
        "Perplexity": f"{figures['perplexity']:.3f}",
        "The reference's": f"{figures['reference_perplexity']:.3f}",
    }


def prepare(cases: Sequence[Format], settings: Settings) -> None:
    for case in cases:
        for kind in case.peers:
            _peer_figures(kind, settings)


def run(cases: Sequence[Format], settings: Settings) -> list[Table]:
    rows = []
    for case in cases:
        note(f"{MODEL.name}: scoring {case.name}")
        ours = _evaluate(settings, "--against", _reference(settings), *case.flags())
        rows.append(_row("Dunlin", case.name, ours))
        rows += [_row("llama.cpp", kind, _peer_figures(kind, settings)) for kind in case.peers]
    caption = (
        f"{MODEL.name} on {WINDOWS * (CONTEXT - MIN_CONTEXT)} tokens of bench/{TEXT.name}: "
        f"the second halves of {WINDOWS} windows of {CONTEXT}. Dunlin's reference is its float32 "
        "run, and llama.cpp's is its own BF16 run."
    )
    return [Table(caption, rows)]
