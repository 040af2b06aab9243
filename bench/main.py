"""Times Dunlin beside llama.cpp, OpenVINO and vLLM, in turns, and prints Markdown tables.

Peers and model files are made on first use, and kept in DUNLIN_BENCH_CACHE (by default
~/.cache/dunlin/bench). All suites together need about 110 GB there. Run on a quiet machine.
"""

import argparse
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import adapters
import builds
import comparison
import constraints
import embedding
import fidelity
import images
import neighbours
import offline
import online
import packed
import pjrt
import quantized
import ranks
import scaling
import speculation
from checkpoints import SMOL_135M
from formats import FORMATS
from machine import cpu_name
from suite import Settings, Table
from workspace import FAILURES, BenchError, call_for_json, note

Case = TypeVar("Case")
BUILD = Path(__file__).parents[1] / "build"


@dataclass(frozen=True)
class Suite(Generic[Case]):
    cases: Mapping[str, Case]
    prepare: Callable[[Sequence[Case], Settings], None]
    run: Callable[[Sequence[Case], Settings], list[Table]]


SUITES: dict[str, Suite[Any]] = {
    "peers": Suite(comparison.CASES, comparison.prepare, comparison.run),
    "builds": Suite(builds.CASES, builds.prepare, builds.run),
    "ranks": Suite(ranks.CASES, ranks.prepare, ranks.run),
    "pjrt": Suite(pjrt.CASES, pjrt.prepare, pjrt.run),
    "dense": Suite(offline.DENSE, offline.prepare, offline.run),
    "serve": Suite(online.SERVE, online.prepare, online.run),
    "shapes": Suite(offline.SHAPES, offline.prepare, offline.run),
    "gguf": Suite(offline.GGUF, offline.prepare, offline.run),
    "quantized": Suite(quantized.CASES, quantized.prepare, quantized.run),
    "fidelity": Suite(FORMATS, fidelity.prepare, fidelity.run),
    "scaling": Suite(scaling.CASES, scaling.prepare, scaling.run),
    "neighbours": Suite(neighbours.CASES, neighbours.prepare, neighbours.run),
    "speculation": Suite(speculation.CASES, speculation.prepare, speculation.run),
    "constraints": Suite(constraints.CASES, constraints.prepare, constraints.run),
    "embedding": Suite(embedding.CASES, embedding.prepare, embedding.run),
    "images": Suite(images.CASES, images.prepare, images.run),
    "packed": Suite(packed.CASES, packed.prepare, packed.run),
    "adapters": Suite(adapters.CASES, adapters.prepare, adapters.run),
}
WHOLE_RUN = ["peers", "quantized", "speculation:chat,edit,clients", "constraints"]
SHORT_RUN = ["peers:bf16,serve,int8,int4,135m,135m-int4,qwen3-moe"]


def _selection(text: str) -> tuple[str, dict[str, Any]]:
    name, _, picked = text.partition(":")
    if name not in SUITES:
        raise argparse.ArgumentTypeError(f"the suites are {', '.join(SUITES)}, not {name!r}")
    cases = SUITES[name].cases
    try:
        return name, {case: cases[case] for case in (picked.split(",") if picked else cases)}
    except KeyError as error:
        message = f"the cases of {name} are {', '.join(cases)}, not {error}"
        raise argparse.ArgumentTypeError(message) from None


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def _named_program(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"must be a name, =, and a llama-bench, not {text!r}")
    return name, Path(path).resolve()


def _parse_arguments() -> argparse.Namespace:
    listing = "".join(f"  {name:13}{', '.join(suite.cases)}\n" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog=f"suites and their cases:\n{listing}\nexample:\n  bench/run dense serve:135m",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    usual = f"default: {' '.join(WHOLE_RUN)}"
    add("suites", nargs="*", type=_selection, metavar="SUITE[:CASE,...]", help=usual)
    add("--short", action="store_true", help=f"run {SHORT_RUN[0]}, in about 15 minutes")
    add("--rounds", type=_positive, help="turns of each engine (usually 3)")
    add("--threads", type=_positive, help="for every engine (Dunlin's default)")
    add("--dunlin", type=Path, help="the command to time (build/dunlin)")
    add("--baseline", type=Path, help="for builds: the dunlin command of another build")
    add(
        "--llama-bench",
        type=_named_program,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="another build to compare with, such as ik_llama.cpp's",
    )
    add("--chart", type=Path, default=BUILD / "speed.svg", help="of peers (build/speed.svg)")
    add("--prepare", action="store_true", help="only set up the peers and model files")
    return parser.parse_args()


def _settings(arguments: argparse.Namespace) -> Settings:
    dunlin = (arguments.dunlin or BUILD / "dunlin").resolve()
    if not dunlin.is_file() and not (arguments.prepare and arguments.threads):
        raise BenchError(f"{dunlin} is missing; run `make` first")
    threads = arguments.threads
    if not threads:
        threads = call_for_json([dunlin, "inspect", SMOL_135M.folder(), "--json"])[0]["threads"]
    baseline = arguments.baseline.resolve() if arguments.baseline else None
    llama_builds = dict(arguments.llama_bench)
    return Settings(dunlin, threads, arguments.rounds, llama_builds, arguments.chart, baseline)


def _chosen(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """A suite that is named twice runs once, so that it has one table and one chart."""
    usual = SHORT_RUN if arguments.short else [] if arguments.suites else WHOLE_RUN
    chosen: dict[str, dict[str, Any]] = {}
    for name, cases in [*map(_selection, usual), *arguments.suites]:
        chosen.setdefault(name, {}).update(cases)
    return chosen


def _print_suite(name: str, cases: Sequence[Any], settings: Settings) -> None:
    print(f"## {name}: {cpu_name()}, {settings.threads} threads\n", flush=True)
    for table in SUITES[name].run(cases, settings):
        for line in table.lines():
            print(line, flush=True)
        print()


def _run(arguments: argparse.Namespace) -> int:
    settings = _settings(arguments)
    failures = 0
    for name, cases in _chosen(arguments).items():
        try:
            SUITES[name].prepare(list(cases.values()), settings)
            if not arguments.prepare:
                _print_suite(name, list(cases.values()), settings)
        except FAILURES as error:
            note(f"error in {name}: {error}")
            failures += 1
    return min(failures, 1)


def main() -> int:
    # Servers run in sessions of their own, so every way out must pass through their clean-up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return _run(_parse_arguments())
    except FAILURES as error:
        note(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
