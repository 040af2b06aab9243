"""The serve suite: `dunlin serve` beside `vllm serve`, under the same streaming clients."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

import vllm_peer
from checkpoints import SMOL_1_7B, SMOL_135M, Model
from machine import read_into_page_cache
from servers import Reply, Server, serving
from suite import Settings, Table, figure, in_turn, median_ratio, megabytes
from vllm_peer import NATIVE_DTYPE, OTHER_DTYPE
from workspace import Command, cached, note

INPUT_LEN, OUTPUT_LEN = 256, 128
PREFIX_LEN, SUFFIX_LEN = 2000, 16
ORDINARY_IDS = range(100, 49000)  # in SmolLM2's vocabulary


@dataclass(frozen=True)
class Case:
    model: Model
    rounds: int
    vllm_dtype: str = NATIVE_DTYPE
    client_counts: tuple[int, ...] = (1, 16)
    repeats_prefix: bool = True


# A round of the larger model takes several minutes on a small machine. vLLM's other dtype is
# several times slower in prefill and in batches, but may decode one stream faster.
SERVE = {
    "135m": Case(SMOL_135M, 3),
    "1.7b": Case(SMOL_1_7B, 1),
    "135m-alt": Case(SMOL_135M, 3, OTHER_DTYPE, (1,), repeats_prefix=False),
    "1.7b-alt": Case(SMOL_1_7B, 1, OTHER_DTYPE, (1,), repeats_prefix=False),
}


@dataclass
class Engine:
    name: str
    server: Server
    loads: dict[int, list[list[Reply]]] = field(default_factory=dict)  # by clients, then round
    cold_s: list[float] = field(default_factory=list)
    warm_s: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def _prompt(seed: str, length: int) -> list[int]:
    """Both servers get the same prompts, and none twice."""
    return random.Random(seed).choices(ORDINARY_IDS, k=length)


def first_token_s(reply: Reply) -> float:
    return reply.token_times_s[0] - reply.sent_s


def gaps_s(replies: Sequence[Reply]) -> list[float]:
    return [b - a for reply in replies for a, b in pairwise(reply.token_times_s)]


def tokens_per_s(replies: Sequence[Reply]) -> float:
    end_s = max(reply.token_times_s[-1] for reply in replies)
    tokens = sum(len(reply.token_times_s) for reply in replies)
    return tokens / (end_s - min(reply.sent_s for reply in replies))


def load(server: Server, seed: str, clients: int, input_len: int, output_len: int) -> list[Reply]:
    prompts = [_prompt(f"{seed} {clients} {client}", input_len) for client in range(clients)]
    pool = ThreadPoolExecutor(clients)
    try:
        with server.awake():
            return list(pool.map(server.complete, prompts, [output_len] * clients))
    finally:
        # After a failure or Ctrl-C, the other clients end only when their server does.
        pool.shutdown(wait=False)


def _repeat_prefix(engine: Engine, number: int) -> None:
    prefix = _prompt(f"prefix {number}", PREFIX_LEN)
    with engine.server.awake():
        for use, times in enumerate([engine.cold_s, engine.warm_s]):
            prompt = prefix + _prompt(f"suffix {number} {use}", SUFFIX_LEN)
            times.append(first_token_s(engine.server.complete(prompt, 1)))


def start(
    stack: ExitStack, case: Case, name: str, command: Command, environment: dict[str, str]
) -> Engine:
    note(f"{case.model.name}: starting {name}")
    folder = case.model.folder()
    read_into_page_cache(folder)
    command = [command[0], "serve", folder, *command[1:]]
    server = stack.enter_context(serving(command, environment))
    for clients in case.client_counts:
        load(server, "warm-up", clients, 8, 3)
    return Engine(name, server)


def start_vllm(stack: ExitStack, case: Case, threads: int, compiled: Path) -> Engine:
    command: Command = [vllm_peer.vllm(), "--dtype", case.vllm_dtype]
    environment = vllm_peer.environment(threads, compiled)
    return start(stack, case, f"vLLM {case.vllm_dtype}", command, environment)


def compile_once(case: Case, threads: int) -> Path:
    """vLLM's first start compiles the model into a cache, and is not the one to time."""

    def start_and_stop(compiled: Path) -> None:
        with ExitStack() as stack:
            start_vllm(stack, case, threads, compiled)

    name = f"vllm-{vllm_peer.VERSION}-{case.model.name}-{case.vllm_dtype}-{threads}"
    return cached(name, start_and_stop)


def _run_round(case: Case, engines: Sequence[Engine], number: int) -> None:
    for clients in case.client_counts:
        for engine in in_turn(engines, number):
            replies = load(engine.server, str(number), clients, INPUT_LEN, OUTPUT_LEN)
            engine.loads.setdefault(clients, []).append(replies)
    if case.repeats_prefix:
        for engine in in_turn(engines, number):
            _repeat_prefix(engine, number)


def _run_case(case: Case, settings: Settings) -> tuple[Engine, Engine]:
    rounds = settings.rounds or case.rounds
    compiled = compile_once(case, settings.threads)
    # Answers to random prompts repeat themselves, which would flatter n-gram guesses.
    flags = [f"--threads={settings.threads}", "--speculative-config=off"]
    with ExitStack() as stack:
        engines = (
            start(stack, case, "Dunlin", [settings.dunlin, *flags], {}),
            start_vllm(stack, case, settings.threads, compiled),
        )
        for number in range(rounds):
            note(f"{case.model.name}: round {number + 1} of {rounds}")
            _run_round(case, engines, number)
        for engine in engines:
            engine.peak_bytes = engine.server.peak_bytes()
    return engines


def _throughput_row(case: Case, clients: int, engines: Sequence[Engine]) -> dict[str, str]:
    ours, theirs = ([tokens_per_s(load) for load in engine.loads[clients]] for engine in engines)
    return {
        "Model": case.model.name,
        "Clients": str(clients),
        "vLLM's dtype": case.vllm_dtype,
        "Dunlin": figure(median(ours)),
        "vLLM": figure(median(theirs)),
        "Ratio": median_ratio(ours, theirs),
        "Rounds": str(len(ours)),
    }


def _latency_row(model: Model, clients: int, engine: Engine) -> dict[str, str]:
    replies = [reply for load in engine.loads[clients] for reply in load]
    samples = {
        "TTFT": [first_token_s(reply) for reply in replies],
        "ITL": gaps_s(replies),
    }
    row = {"Model": model.name, "Clients": str(clients), "Engine": engine.name}
    for name, seconds in samples.items():
        for rank in (50, 99):
            row[f"{name} p{rank}"] = figure(1000 * float(np.percentile(seconds, rank)))
    return row | {"Requests": str(len(replies))}


def _start_row(model: Model, engine: Engine) -> dict[str, str]:
    return {
        "Model": model.name,
        "Engine": engine.name,
        "Ready, s": figure(engine.server.ready_s),
        "New prefix, ms": figure(1000 * median(engine.cold_s)) if engine.cold_s else "",
        "Repeated, ms": figure(1000 * median(engine.warm_s)) if engine.warm_s else "",
        "Cut": median_ratio(engine.cold_s, engine.warm_s) if engine.warm_s else "",
        "Peak memory, MB": megabytes(engine.peak_bytes),
    }


def prepare(cases: Sequence[Case], settings: Settings) -> None:
    for case in cases:
        compile_once(case, settings.threads)


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    results = [(case, _run_case(case, settings)) for case in cases]
    loads = [(case, clients, both) for case, both in results for clients in case.client_counts]
    return [
        Table(
            f"Median output tokens per second, with {INPUT_LEN} tokens in and {OUTPUT_LEN} out, "
            f"beside vLLM {vllm_peer.VERSION}. Of two dtypes, the lower ratio counts.",
            [_throughput_row(*load) for load in loads],
        ),
        Table(
            "Time to first token (TTFT) and inter-token latency (ITL), in ms, over all rounds.",
            [
                _latency_row(case.model, clients, each)
                for case, clients, both in loads
                for each in both
            ],
        ),
        Table(
            f"Time until /health answers; time to first token with a {PREFIX_LEN:,}-token prefix "
            f"and {SUFFIX_LEN} new tokens; resident memory, summed over processes.",
            [_start_row(case.model, engine) for case, engines in results for engine in engines],
        ),
    ]
