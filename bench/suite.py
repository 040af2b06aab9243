"""What the suites share: their settings, the order of turns, and Markdown tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    dunlin: Path
    threads: int
    rounds: int | None  # None leaves it to each case
    llama_builds: Mapping[str, Path]  # other builds of llama-bench, by name
    chart: Path
    baseline: Path | None  # the command of another build of Dunlin


@dataclass(frozen=True)
class Table:
    caption: str
    rows: Iterable[dict[str, str]]  # from column heading to cell

    def lines(self) -> Iterator[str]:
        """In Markdown, each as soon as its row is measured."""
        yield f"{self.caption}\n"
        for number, row in enumerate(self.rows):
            if number == 0:
                yield f"| {' | '.join(row)} |\n{'|---' * len(row)}|"
            yield f"| {' | '.join(row.values())} |"

    def markdown(self) -> str:
        return "\n".join(self.lines())


def in_turn(engines: Sequence[T], round_number: int) -> Iterable[T]:
    """Each round reverses the order, so that a drifting machine favours neither engine."""
    return engines if round_number % 2 == 0 else reversed(engines)


def median_ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{median(ratios):.2f}x{spread}"


def figure(value: float) -> str:
    """At least three digits."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f}"
