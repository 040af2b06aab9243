"""Starting from packed weights, and experts that do not fit in memory, beside llama.cpp."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import llama_peer
from checkpoints import QWEN3_MOE, SMOL_1_7B, Model
from machine import read_into_page_cache
from servers import serving
from suite import Settings, Table, figure, in_turn, median_ratio, megabytes
from workspace import CACHE, BenchError, Command, call_for_json, note, words

CASES = {"start": SMOL_1_7B, "spill": QWEN3_MOE}
INT4, PEER_TYPE, ROUNDS = "--quantization=int4", "Q4_0", 5
PROMPT, PREFILLED, DECODED = "The capital of France is", 256, 64
OWN_CACHE = f"DUNLIN_CACHE={CACHE / 'packed'}"


def _dunlin(settings: Settings, name: str, model: Model, *more: str | int) -> Command:
    threads = f"--threads={settings.threads}"
    return ["env", OWN_CACHE, settings.dunlin, name, model.folder(), INT4, threads, *more]


def _pack(settings: Settings, model: Model) -> Path:
    return Path(subprocess.check_output(words(_dunlin(settings, "pack", model)), text=True).strip())


def prepare(cases: Sequence[Model], settings: Settings) -> None:
    for model in cases:
        llama_peer.gguf(model, PEER_TYPE)
        llama_peer.tool("completion" if model is SMOL_1_7B else "bench")
        _pack(settings, model)


def _take_turns(ways: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {name: [] for name in ways}
    for number in range(rounds):
        note(f"packed: round {number + 1}")
        for name in in_turn(list(ways), number):
            found[name].append(ways[name]())
    return found


def _first_byte_s(command: Command) -> float:
    start_s = time.perf_counter()
    null = subprocess.DEVNULL
    with subprocess.Popen(
        words(command), stdin=null, stdout=subprocess.PIPE, stderr=null
    ) as process:
        if not process.stdout or not process.stdout.read(1):
            raise BenchError(f"{' '.join(words(command))} wrote nothing")
        seconds = time.perf_counter() - start_s
        process.stdout.read()
    return seconds


def _start(model: Model, settings: Settings) -> Iterator[dict[str, str]]:
    gguf = llama_peer.gguf(model, PEER_TYPE)
    for path in (model.folder(), _pack(settings, model), gguf):
        read_into_page_cache(path)
    ours = _dunlin(settings, "run", model, PROMPT, "--raw", "--max-tokens=1")
    theirs: Command = [llama_peer.tool("completion"), "-m", gguf, "-t", settings.threads, "-n", 1]
    theirs = [*theirs, "-p", PROMPT, "-no-cnv", "--no-display-prompt"]
    lean: Command = ["--no-repack", "--no-warmup", "-c", 512, "-fit", "off"]
    seconds = _take_turns(
        {
            "Dunlin, from its packed file": lambda: _first_byte_s(ours),
            "Dunlin, from the checkpoint": lambda: _first_byte_s([*ours, "--no-weight-cache"]),
            "llama.cpp": lambda: _first_byte_s(theirs),
            f"llama.cpp `{' '.join(words(lean))}`": lambda: _first_byte_s([*theirs, *lean]),
        },
        settings.rounds or ROUNDS,
    )
    packed = next(iter(seconds.values()))
    for name, own in seconds.items():
        ratio = "" if own is packed else median_ratio(own, packed)
        yield {"Start": name, "Seconds": f"{median(own):.2f}", "Over the first row": ratio}


def _mapped_decode(model: Model, settings: Settings) -> Iterator[dict[str, str]]:
    def speed(*flags: str) -> float:
        command = _dunlin(settings, "bench", model, "--input-len=0", "--output-len=32", "--json")
        return float(call_for_json([*command, *flags])[0]["decode_tokens_per_s"])

    ways = {"Mapped": speed, "In its own memory": lambda: speed("--no-weight-cache")}
    found = _take_turns(ways, settings.rounds or ROUNDS)
    cells = {name: figure(median(own)) for name, own in found.items()}
    yield cells | {"Ratio": median_ratio(*found.values())}


@contextmanager
def _memory_limit(limit_bytes: int) -> Iterator[Command]:
    """Gives the words that start a command in a cgroup within this process's own."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: path for _, controllers, path in lines}
    is_old = "memory" in own
    parent = f"memory{own['memory']}" if is_old else f".{own['']}"
    group = Path("/sys/fs/cgroup", parent, f"dunlin-bench-{os.getpid()}")
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if is_old else "memory.max")).write_text(str(limit_bytes))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        group.rmdir()


def _forget(file: Path) -> None:
    """Pages that are cached already would count towards no limit."""
    with open(file, "rb") as stream:
        os.fsync(stream.fileno())
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _dunlin_speeds(command: Command) -> tuple[float, float]:
    """It draws at random, as llama-bench does: a greedy loop would keep to a few experts."""
    with serving([*command, "--speculative-config=off"], {}) as server, server.awake():
        server.complete(list(range(1, 17)), 1)
        read = server.complete(list(range(100, 100 + PREFILLED)), 1)
        times_s = server.complete([1], DECODED + 1, temperature=2, seed=0).token_times_s
    return PREFILLED / (read.token_times_s[0] - read.sent_s), DECODED / (times_s[-1] - times_s[0])


def _peer_speeds(limited: Command, file: Path, threads: int) -> tuple[float, float]:
    """Repacking would copy the weights into memory."""
    command: Command = [llama_peer.tool("bench"), "-m", file, "-t", threads, "--repack", 0, "-r", 1]
    lengths: Command = ["-p", PREFILLED, "-n", DECODED, "-o", "json"]
    prefill, decode = call_for_json([*limited, *command, *lengths])[0]
    return prefill["avg_ts"], decode["avg_ts"]


def _spill(model: Model, settings: Settings) -> Iterator[dict[str, str]]:
    packed, gguf = _pack(settings, model), llama_peer.gguf(model, PEER_TYPE)
    limit_bytes = packed.stat().st_size // 2
    ours: list[tuple[float, float]] = []
    theirs: list[tuple[float, float]] = []
    for number in range(settings.rounds or 3):
        for turns in in_turn([ours, theirs], number):
            _forget(packed)
            _forget(gguf)
            with _memory_limit(limit_bytes) as limited:
                turns.append(
                    _dunlin_speeds([*limited, *_dunlin(settings, "serve", model)])
                    if turns is ours
                    else _peer_speeds(limited, gguf, settings.threads)
                )
    for index, work in enumerate([f"Prefill of {PREFILLED}", "Decode"]):
        own, peer = ([turn[index] for turn in turns] for turns in (ours, theirs))
        yield {
            "Work": f"{work}, in {megabytes(limit_bytes)} MB",
            "Dunlin": figure(median(own)),
            "llama.cpp": figure(median(peer)),
            "Ratio": median_ratio(own, peer),
        }


def run(cases: Sequence[Model], settings: Settings) -> list[Table]:
    tables = {
        SMOL_1_7B: {
            "in 4 bits: from the command's start to its first token.": _start,
            "in int4: tokens a second of decode.": _mapped_decode,
        },
        QWEN3_MOE: {"in 4 bits, with memory for half of it: tokens a second.": _spill},
    }
    return [
        Table(f"{model.name} {caption}", rows(model, settings))
        for model in cases
        for caption, rows in tables[model].items()
    ]
