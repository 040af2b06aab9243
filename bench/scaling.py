"""The scaling suite: how time and memory grow with ten times the work, and the time to start."""

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from checkpoints import SMOL_135M
from machine import read_into_page_cache
from online import ORDINARY_IDS, load
from servers import serving
from suite import Settings, Table, figure, in_turn, median_ratio, megabytes
from workspace import BenchError, Command, note, words

# With nearly no arithmetic, any cost of reading, queueing and writing shows.
TOY = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32}
TOY |= {"num_attention_heads": 1, "num_key_value_heads": 1, "max_position_embeddings": 1 << 17}
TOY_FLAGS = ["--load-format", "dummy", "--hf-overrides", json.dumps(TOY)]
INPUT_LEN, OUTPUT_LEN = 32, 16


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Case:
    title: str
    measure: Callable[[Path, Command, int], Cost]  # of the command, the model's flags and a size
    usual: int
    toy: bool = False


def _until_first_output(command: Command) -> Cost:
    start_s = time.perf_counter()
    with subprocess.Popen(words(command), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as run:
        assert run.stdout
        wrote = run.stdout.read(1)
        seconds = time.perf_counter() - start_s
        run.stdout.read()
        usage = os.wait4(run.pid, 0)[2]
    if not wrote:
        raise BenchError(f"{command[0]} wrote nothing")
    return Cost(seconds, 1024 * usage.ru_maxrss)


def _prompt(dunlin: Path, model: Command, tokens: int) -> Cost:
    return _until_first_output([dunlin, "run", *model, "--raw", " a" * tokens, "--max-tokens", 1])


def _batch(dunlin: Path, model: Command, lines: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        requests, results = Path(folder) / "requests", Path(folder) / "results"
        with requests.open("w") as file:
            for line in range(lines):
                prompt = random.Random(line).choices(ORDINARY_IDS, k=INPUT_LEN)
                body = {"prompt": prompt, "max_tokens": 2, "temperature": 0, "ignore_eos": True}
                request = {"custom_id": str(line), "url": "/v1/completions", "body": body}
                print(json.dumps(request), file=file)
        start_s = time.perf_counter()
        with subprocess.Popen(
            words([dunlin, "run-batch", *model, "-i", requests, "-o", results])
        ) as run:
            usage = os.wait4(run.pid, 0)[2]
        seconds = time.perf_counter() - start_s
        if results.read_text().count('"status_code":200') != lines:
            raise BenchError("some lines of the batch failed")
    return Cost(seconds, 1024 * usage.ru_maxrss)


def _clients(dunlin: Path, model: Command, clients: int) -> Cost:
    with serving([dunlin, "serve", *model], {}) as server:
        start_s = time.perf_counter()
        load(server, "scaling", clients, INPUT_LEN, OUTPUT_LEN)
        return Cost(time.perf_counter() - start_s, server.peak_bytes())


CASES = {
    "prompt": Case("Tokens of a prompt", _prompt, 800),
    "batch": Case("Lines of a batch", _batch, 100),
    "clients": Case("Clients at once", _clients, 16),
    "toy-batch": Case("Lines of a batch", _batch, 10_000, toy=True),
    "toy-clients": Case("Clients at once", _clients, 200, toy=True),
}


def prepare(cases: Sequence[Case], settings: Settings) -> None:
    read_into_page_cache(SMOL_135M.folder())


def _row(case: Case, settings: Settings) -> dict[str, str]:
    model: Command = [SMOL_135M.folder(), "--threads", settings.threads]
    measure = partial(case.measure, settings.dunlin, [*model, *(TOY_FLAGS if case.toy else [])])
    costs: dict[int, list[Cost]] = {case.usual: [], 10 * case.usual: []}
    for number in range(settings.rounds or 3):
        for size in in_turn(list(costs), number):
            note(f"{case.title}: {size}")
            costs[size].append(measure(size))
    usual_s, larger_s = ([cost.seconds for cost in each] for each in costs.values())
    return {
        "Model": "Toy" if case.toy else "135M",
        "Work": f"{case.title}: {' → '.join(f'{size:,}' for size in costs)}",
        "Time, s": f"{figure(median(usual_s))} → {figure(median(larger_s))}",
        "Ratio": median_ratio(larger_s, usual_s),
        "Peak memory, MB": " → ".join(
            megabytes(max(cost.peak_bytes for cost in each)) for each in costs.values()
        ),
    }


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    # By its hub id, so that the check for a newer commit counts.
    hello: Command = [settings.dunlin, "run", str(SMOL_135M.source), "Hello", "--max-tokens", 1]
    starts = [_until_first_output(hello).seconds for _ in range(15)]
    start = {"Median, s": f"{median(starts):.2f}", "Range": f"{min(starts):.2f}-{max(starts):.2f}"}
    return [
        Table("From the start of `dunlin run` to SmolLM2-135M's first token", [start]),
        Table("Ten times the work", [_row(case, settings) for case in cases]),
    ]
