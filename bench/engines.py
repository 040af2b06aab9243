"""The engines of the comparison, behind one interface."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import llama_peer
import online
import openvino_peer
from checkpoints import DEEPSEEK, Model
from machine import read_into_page_cache
from servers import Server
from suite import Settings
from workspace import BenchError, Command, call, call_for_json, last_lines, words


@dataclass(frozen=True)
class Work:
    phase: str  # prefill, decode, serve, or the gap between that load's tokens
    tokens: int  # of each stream
    streams: int = 1


SERVE, GAP = Work("serve", online.OUTPUT_LEN, 16), Work("gap", online.OUTPUT_LEN, 16)
GGUF_TYPES = {"bf16": ("BF16",), "int8": ("Q8_0",), "int4": ("Q4_0", "Q4_K_M")}


@dataclass(frozen=True)
class Case:
    """What one turn of an engine measures. All decode after `depth` tokens and one more."""

    model: Model
    weights: str  # bf16, int8 or int4
    works: tuple[Work, ...]
    depth: int = 0


Figures = dict[Work, float]  # tokens per second, summed over the streams; a gap is in ms


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def runs(self, case: Case) -> bool: ...

    def prepare(self, case: Case) -> None: ...

    def measure(self, case: Case, round_number: int) -> Figures: ...


def _serve(server: Server, round_number: int) -> Figures:
    replies = online.load(server, str(round_number), SERVE.streams, online.INPUT_LEN, SERVE.tokens)
    gap_ms = 1000 * float(np.percentile(online.gaps_s(replies), 99))
    return {SERVE: online.tokens_per_s(replies), GAP: gap_ms}


def _lengths(works: Sequence[Work]) -> dict[str, int]:
    return {"prefill": 0, "decode": 0} | {work.phase: work.tokens for work in works}


@dataclass
class Dunlin:
    settings: Settings
    name: str = "Dunlin"
    reports: dict[tuple[Case, Work], list[dict[str, Any]]] = field(default_factory=dict)

    def runs(self, case: Case) -> bool:
        return True

    def prepare(self, case: Case) -> None:
        case.model.folder()

    def _flags(self, case: Case) -> list[str]:
        quantization = [] if case.weights == "bf16" else [f"--quantization={case.weights}"]
        return [f"--threads={self.settings.threads}", *quantization]

    def _bench(self, case: Case, works: Sequence[Work]) -> Figures:
        lengths = _lengths(works)
        command: Command = [
            *(self.settings.dunlin, "bench", case.model.folder(), "--json", "--profile"),
            *(f"--input-len={lengths['prefill']}", f"--output-len={lengths['decode']}"),
            *(f"--depth={case.depth}", f"--batch-size={works[0].streams}", "--repetitions=1"),
        ]
        report = call_for_json([*command, *self._flags(case)])[0]
        for work in works:
            self.reports.setdefault((case, work), []).append(report)
        return {work: report[f"{work.phase}_tokens_per_s"] for work in works}

    def measure(self, case: Case, round_number: int) -> Figures:
        read_into_page_cache(case.model.folder())
        if SERVE in case.works:
            # Answers to random prompts repeat themselves, which would flatter n-gram guesses.
            command: Command = [
                self.settings.dunlin,
                *self._flags(case),
                "--speculative-config=off",
            ]
            served = online.Case(case.model, 1, client_counts=(SERVE.streams,))
            with ExitStack() as stack:
                server = online.start(stack, served, self.name, command, {}).server
                return _serve(server, round_number)
        figures: Figures = {}
        for streams in sorted({work.streams for work in case.works}):
            figures |= self._bench(case, [work for work in case.works if work.streams == streams])
        return figures


@dataclass
class LlamaBuild:
    """llama.cpp, or a fork, on one type of file. llama-batched-bench lies beside llama-bench."""

    name: str
    bench: Path | None  # None: the pinned llama.cpp, which is built on first use
    threads: int
    gguf_type: str
    flash: dict[tuple[Model, bool], bool]  # shared by the build's types

    def runs(self, case: Case) -> bool:
        # ik_llama.cpp knows DeepSeek-V2-Lite by its count of layers, so it cannot load six.
        loads = not (self._is_ik and case.model is DEEPSEEK)
        return loads and SERVE not in case.works and self.gguf_type in GGUF_TYPES[case.weights]

    def prepare(self, case: Case) -> None:
        self._program("bench")
        self._program("batched-bench")
        self._file(case)

    def _program(self, name: str) -> Path:
        return self.bench.with_name(f"llama-{name}") if self.bench else llama_peer.tool(name)

    @property
    def _is_ik(self) -> bool:
        return self.bench is not None and b"--run-time-repack" in self.bench.read_bytes()

    def _file(self, case: Case) -> Path:
        return llama_peer.gguf(case.model, self.gguf_type)

    def _table(self, case: Case, flash: bool, flags: Command) -> list[list[float]]:
        """The rows of numbers that llama-batched-bench prints."""
        command: Command = [self._program("batched-bench"), "-m", self._file(case), *flags]
        command = [*command, "-t", self.threads, "-fa", "on" if flash else "off"]
        log = call([*command, "-rtr"] if self._is_ik else command)
        rows = re.findall(r"^\|[ \d.|]+\|$", log, re.MULTILINE)
        if not rows:
            raise BenchError(f"llama-batched-bench printed no table:\n{last_lines(log)}")
        return [[float(cell) for cell in row.strip("|").split("|")] for row in rows]

    def _decodes(self, case: Case, flash: bool, works: Sequence[Work]) -> Figures:
        """They are of one length."""
        streams = ",".join(str(work.streams) for work in works)
        flags: Command = ["-c", case.depth + 4096, "-npp", case.depth + 1, "-ntg", works[0].tokens]
        rows = self._table(case, flash, [*flags, "-npl", streams])
        if len(rows) != len(works):
            raise BenchError(f"llama-batched-bench ran {len(rows)} of the batches {streams}")
        return {work: row[7] for work, row in zip(works, rows, strict=True)}

    def _one_stream(self, case: Case, flash: bool, works: Sequence[Work]) -> Figures:
        lengths = _lengths(works)
        # A short prompt warms up, where llama-bench's own warm-up would repeat the whole one.
        prompts = f"16,{lengths['prefill']}" if lengths["prefill"] else "16"
        command: Command = [
            *(self._program("bench"), "-m", self._file(case), "-t", self.threads, "-o", "json"),
            *("-r", 1, "-p", prompts, "-n", lengths["decode"], "-fa", int(flash)),
            *(["-rtr", "1", "-w", "0"] if self._is_ik else ["--no-warmup"]),
        ]
        results = call_for_json(command)[0][-len(works) :]
        return {work: result["avg_ts"] for work, result in zip(works, results, strict=True)}

    def _faster_attention(self, case: Case) -> bool:
        """From a short trial of each setting, once for each model: of decoding after a context, or
        else of a whole short run."""
        key = (case.model, case.depth > 0)
        if key not in self.flash:
            flags: Command = ["-c", 2048, "-npp", 512 if case.depth else 128, "-ntg", 8, "-npl", 1]
            column = 6 if case.depth else 8
            seconds = {flash: self._table(case, flash, flags)[0][column] for flash in (True, False)}
            self.flash[key] = seconds[True] <= seconds[False]
        return self.flash[key]

    def measure(self, case: Case, round_number: int) -> Figures:
        read_into_page_cache(self._file(case))
        flash = self._faster_attention(case)
        batched = [work for work in case.works if work.streams > 1 or case.depth]
        alone = [work for work in case.works if work not in batched]
        figures = self._one_stream(case, flash, alone) if alone else {}
        return figures | self._decodes(case, flash, batched) if batched else figures


@dataclass
class OpenVino:
    threads: int
    name: str = "OpenVINO"

    def runs(self, case: Case) -> bool:
        return isinstance(case.model.source, str) and SERVE not in case.works

    def prepare(self, case: Case) -> None:
        self._folder(case)

    def _folder(self, case: Case) -> Path:
        return openvino_peer.exported(case.model, case.weights.replace("bf16", "fp16"))

    def measure(self, case: Case, round_number: int) -> Figures:
        read_into_page_cache(self._folder(case) / "openvino_model.bin")
        works = json.dumps([[work.phase, work.tokens, work.streams] for work in case.works])
        script = Path(__file__).with_name("time_openvino.py")
        command: Command = [script, self._folder(case), self.threads, case.depth, works]
        rates = call_for_json(words([openvino_peer.program("python"), *command]))[0]
        return dict(zip(case.works, rates, strict=True))


@dataclass
class Vllm:
    """It takes minutes to start, so it runs one model, and stays suspended between its turns."""

    threads: int
    model: Model
    stack: ExitStack
    name: str = "vLLM"
    server: Server | None = None

    def runs(self, case: Case) -> bool:
        return case.model == self.model and case.weights == "bf16"

    def prepare(self, case: Case) -> None:
        online.compile_once(online.Case(self.model, 1), self.threads)

    def stop(self) -> None:
        self.server = None
        self.stack.close()

    @staticmethod
    def _rate(server: Server, work: Work, depth: int, seed: str) -> float:
        if work.phase == "prefill":
            (reply,) = online.load(server, seed, 1, work.tokens, 1)
            return work.tokens / online.first_token_s(reply)
        # A context is the same in each round, so that it comes from the cache.
        seed = "context" if depth else seed
        replies = online.load(server, seed, work.streams, depth + 1, work.tokens + 2)
        start = max(reply.token_times_s[0] for reply in replies)
        times = [time for reply in replies for time in reply.token_times_s if time > start]
        return len(times) / (max(times) - start)

    def measure(self, case: Case, round_number: int) -> Figures:
        if not self.server or self.server.process.poll() is not None:
            served = online.Case(self.model, 1)
            compiled = online.compile_once(served, self.threads)
            self.server = online.start_vllm(self.stack, served, self.threads, compiled).server
        if SERVE in case.works:
            return _serve(self.server, round_number)
        return {
            work: self._rate(self.server, work, case.depth, f"{round_number} {work}")
            for work in case.works
        }
