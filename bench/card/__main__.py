"""Checks and times Dunlin on this machine's NVIDIA GPU, and writes one report in Markdown.

It uses random weights and no network, and needs 17 GB in TMPDIR. The report is written again after
each step. The exit status is 1 if a step failed, but not if a speed is under its target.
"""

import argparse
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from card import checks, speed, workloads
from card.session import Session, Unavailable
from card.shapes import GEMMA4_26B_A4B, GPT_OSS_20B, QWEN3_5_35B_A3B, QWEN3_30B_A3B, TOY, Sizes
from suite import Table
from workspace import BenchError, note

Step = Callable[[Session], None]
ROOT = Path(__file__).parents[2]

# Nothing is timed in these.
SIDE_BY_SIDE: dict[str, Step] = {
    "machine": checks.describe_machine,
    "check": partial(checks.check_device, "cuda"),
    "memcheck": partial(checks.sanitize, "memcheck"),
    "racecheck": partial(checks.sanitize, "racecheck"),
}
# The most telling come first, in case time runs out, and those that compile come last.
IN_TURN: dict[str, Step] = {
    "bits": checks.check_bits,
    "bits-qwen3.5": partial(checks.check_bits_of, "Qwen3.5-35B-A3B", QWEN3_5_35B_A3B),
    "bits-gemma4": partial(checks.check_bits_of, "Gemma 4 26B", GEMMA4_26B_A4B),
    "bits-adapters": workloads.check_adapter_bits,
    "bf16": speed.time_bf16,
    "streams": speed.time_streams,
    "sweep": speed.sweep_tiles,
    "fp8": partial(speed.time_quantized, "fp8", 0.8),
    "int4": partial(speed.time_quantized, "int4", 0.7),
    "http": speed.time_http,
    "encoder": workloads.time_encoder,
    "tower": workloads.time_tower,
    "adapters": workloads.time_adapters,
    "gpt-oss": partial(speed.time_experts, "gpt-oss-20b", GPT_OSS_20B),
    "qwen3": partial(speed.time_experts, "Qwen3-30B-A3B in FP8", QWEN3_30B_A3B),
    "qwen3.5": partial(
        speed.time_experts, "Qwen3.5-35B-A3B in FP8", QWEN3_5_35B_A3B, prefills=True
    ),
    "gemma4": partial(speed.time_experts, "Gemma 4 26B in FP8", GEMMA4_26B_A4B, prefills=True),
    "pytorch": speed.time_pytorch,
    "check-pjrt": partial(checks.check_device, "pjrt"),
    "pjrt": speed.time_pjrt,
}
STEPS = SIDE_BY_SIDE | IN_TURN


def _step_name(text: str) -> str:
    if text not in STEPS:
        raise argparse.ArgumentTypeError(f"the steps are {', '.join(STEPS)}, not {text!r}")
    return text


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    programs = ROOT / "bin" if (ROOT / "bin").is_dir() else ROOT / "build/card"
    add = parser.add_argument
    add("steps", nargs="*", type=_step_name, metavar="STEP", help=f"of {', '.join(STEPS)} (all)")
    add("--report", type=Path, default=Path("card-report.md"), help="(card-report.md)")
    add("--seconds", type=float, default=280, help="after which the rest is left out (280)")
    add("--programs", type=Path, default=programs, help="the folder of dunlin and dunlin_sweep")
    add("--toy", action="store_true", help="tiny shapes, to try this command on the emulator")
    return parser.parse_args()


def _take(name: str, session: Session) -> None:
    start_s = time.monotonic()
    try:
        if session.seconds_left() <= 0:
            raise Unavailable("no time was left")
        STEPS[name](session)
    except Unavailable as error:
        session.add(name, f"not run: {error}")
    except Exception as error:  # time on a card is too short to lose the other steps
        if session.seconds_left() <= 0:
            session.add(name, "not finished: the time ran out")
        else:
            session.has_failed = True
            cause = error if isinstance(error, BenchError) else traceback.format_exc()
            session.add(name, "FAILED: see below", is_met=False)
            session.sections[f"The failure of {name}"] = f"```\n{cause}\n```"
    note(f"{name}: {time.monotonic() - start_s:.1f} s")


def _report(session: Session) -> str:
    what = (
        "Toy shapes, whose speeds mean nothing" if session.sizes.is_toy else "Llama-3.1-8B's shape"
    )
    caption = f"{what}, unless another is named. Weights are random, and targets are for an H100."
    parts = [
        "# Dunlin on a card",
        *([Table(caption, session.rows).markdown()] if session.rows else []),
    ]
    parts += [f"## {heading}\n\n{text.strip()}" for heading, text in session.sections.items()]
    return "\n\n".join(parts) + "\n"


def _out_of_time(*_: object) -> None:
    raise BenchError("the time ran out")


def _run(names: list[str], session: Session, report: Path) -> None:
    in_turn = [name for name in IN_TURN if name in names]
    with ThreadPoolExecutor(len(SIDE_BY_SIDE) + 1) as pool:
        if set(in_turn) - {"sweep", "encoder", "tower", "check-pjrt"}:
            pool.submit(lambda: session.llama)
        for name in SIDE_BY_SIDE.keys() & names:
            pool.submit(_take, name, session)
    # A server that hangs has no limit but this.
    signal.signal(signal.SIGALRM, _out_of_time)
    for name in in_turn:
        report.write_text(_report(session))
        signal.setitimer(signal.ITIMER_REAL, max(session.seconds_left(), 0) + 1)
        _take(name, session)
        signal.setitimer(signal.ITIMER_REAL, 0)
    report.write_text(_report(session))


def main() -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    arguments = _parse_arguments()
    sizes, end_s = TOY if arguments.toy else Sizes(), time.monotonic() + arguments.seconds
    session = Session(arguments.programs.resolve(), sizes, end_s)
    try:
        if not session.dunlin.is_file():
            raise BenchError(f"{session.dunlin} is missing; run `make card-bundle` first")
        arguments.report.write_text("")
        _run(arguments.steps or list(STEPS), session, arguments.report)
    except (BenchError, OSError) as error:
        note(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    if session.rows:
        print(Table(f"The whole report is in {arguments.report}.", session.rows).markdown())
    return int(session.has_failed)


if __name__ == "__main__":
    sys.exit(main())
