"""The engines of the comparison, behind one interface."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import llama_peer
import online
import openvino_peer
from checkpoints import DEEPSEEK, Model
from machine import has_bf16_instructions, read_into_page_cache
from servers import Server
from suite import Settings
from workspace import BenchError, Command, call, call_for_json, last_lines, words

SHORT_PROMPT = 8
SERVED_PROMPT = 128


@dataclass(frozen=True)
class Work:
    phase: str  # prefill, decode or serve
    tokens: int  # of each stream
    streams: int = 1


@dataclass(frozen=True)
class Case:
    """What one turn of an engine measures."""

    model: Model
    weights: str  # bf16, int8 or int4
    works: tuple[Work, ...]
    depth: int = 0
    rounds: int = 3


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def runs(self, case: Case) -> bool: ...

    def prepare(self, case: Case) -> None: ...

    def measure(self, case: Case) -> dict[Work, float]:
        """Tokens per second, summed over the streams, for the works that it can do."""
        ...


def _serve(server: Server, work: Work, seed: str) -> float:
    replies = online.load(server, seed, work.streams, SERVED_PROMPT, work.tokens)
    return online.tokens_per_s(replies)


@dataclass
class Dunlin:
    settings: Settings
    name: str = "Dunlin"
    reports: dict[tuple[Case, Work], list[dict[str, Any]]] = field(default_factory=dict)

    def runs(self, case: Case) -> bool:
        return True

    def prepare(self, case: Case) -> None:
        case.model.folder()

    def _bench(self, case: Case, works: Sequence[Work]) -> dict[Work, float]:
        lengths = {"prefill": 0, "decode": 0} | {work.phase: work.tokens for work in works}
        command: Command = [
            *(self.settings.dunlin, "bench", case.model.folder(), "--json", "--profile"),
            *(f"--input-len={lengths['prefill']}", f"--output-len={lengths['decode']}"),
            *(f"--depth={case.depth}", f"--batch-size={works[0].streams}", "--repetitions=1"),
        ]
        report = call_for_json([*command, *self._flags(case, works[0].streams)])[0]
        for work in works:
            self.reports.setdefault((case, work), []).append(report)
        return {work: report[f"{work.phase}_tokens_per_s"] for work in works}

    def _flags(self, case: Case, streams: int) -> list[str]:
        flags = [f"--threads={self.settings.threads}"]
        if case.weights != "bf16":
            return [*flags, f"--quantization={case.weights}"]
        return flags if streams <= 4 or has_bf16_instructions() else [*flags, "--no-compact-bf16"]

    def measure(self, case: Case) -> dict[Work, float]:
        read_into_page_cache(case.model.folder())
        rates: dict[Work, float] = {}
        for streams in sorted({work.streams for work in case.works}):
            works = [work for work in case.works if work.streams == streams]
            if works[0].phase != "serve":
                rates |= self._bench(case, works)
                continue
            flags = [*self._flags(case, streams), "--speculative-config=off"]
            with ExitStack() as stack:
                served = online.Case(case.model, 1, client_counts=(streams,))
                engine = online.start(stack, served, self.name, [self.settings.dunlin, *flags], {})
                rates[works[0]] = _serve(engine.server, works[0], "serve")
        return rates


@dataclass
class LlamaBuild:
    """llama.cpp, or a fork. Its other programs lie beside llama-bench."""

    name: str
    bench: Path
    threads: int
    flash: dict[tuple[Model, bool], bool] = field(default_factory=dict)

    def runs(self, case: Case) -> bool:
        # ik_llama.cpp knows DeepSeek-V2-Lite by its count of layers, so it cannot load six.
        return case.works[0].phase != "serve" and not (self._is_ik and case.model is DEEPSEEK)

    def prepare(self, case: Case) -> None:
        self._file(case)

    @property
    def _is_ik(self) -> bool:
        return b"--run-time-repack" in self.bench.read_bytes()

    def _file(self, case: Case) -> Path:
        kind = {"bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}[case.weights]
        return llama_peer.gguf(case.model, kind)

    def _table(self, program: str, case: Case, flash: bool, flags: Command) -> list[list[float]]:
        """The rows of numbers that one of the other programs prints."""
        command: Command = [self.bench.with_name(program), "-m", self._file(case), *flags]
        command = [*command, "-t", self.threads, "-fa", "on" if flash else "off"]
        log = call([*command, "-rtr"] if self._is_ik else command)
        rows = re.findall(r"^\|[ \d.|]+\|$", log, re.MULTILINE)
        if not rows:
            raise BenchError(f"{program} printed no table:\n{last_lines(log)}")
        return [[float(cell) for cell in row.strip("|").split("|")] for row in rows]

    def _batches(self, case: Case, flash: bool, works: Sequence[Work]) -> dict[Work, float]:
        """Decodes of one length."""
        streams = ",".join(str(work.streams) for work in works)
        flags: Command = ["-c", 4096, "-npp", SHORT_PROMPT, "-ntg", works[0].tokens]
        rows = self._table("llama-batched-bench", case, flash, [*flags, "-npl", streams])
        return {work: row[7] for work, row in zip(works, rows, strict=True)}

    def _one_stream(self, case: Case, flash: bool, works: Sequence[Work]) -> dict[Work, float]:
        lengths = {"prefill": 0, "decode": 0} | {work.phase: work.tokens for work in works}
        if self._is_ik and case.depth:
            flags: Command = ["-c", case.depth + 512, "-ub", 512, "-n", lengths["decode"]]
            last = self._table("llama-sweep-bench", case, flash, flags)[-1]
            return {work: last[4 if work.phase == "prefill" else 6] for work in works}
        # A short prompt warms up, where llama-bench's own warm-up would repeat the whole one.
        prompts = f"16,{lengths['prefill']}" if lengths["prefill"] else "0"
        own = ["-rtr", "1", "-w", "0"] if self._is_ik else ["-d", str(case.depth), "--no-warmup"]
        command: Command = [
            *(self.bench, "-m", self._file(case), "-t", self.threads, "-r", 1, "-o", "json"),
            *("-p", prompts, "-n", lengths["decode"], "-fa", int(flash)),
            *own,
        ]
        results = call_for_json(command)[0][-len(works) :]
        return {work: result["avg_ts"] for work, result in zip(works, results, strict=True)}

    def _faster_attention(self, case: Case) -> bool:
        """From a short trial of each setting, once for each model, with and without a context."""
        key = (case.model, case.depth > 0)
        if key not in self.flash:
            flags: Command = ["-c", 2048, "-npp", 512 if case.depth else 128, "-ntg", 8, "-npl", 1]
            seconds = {
                flash: self._table("llama-batched-bench", case, flash, flags)[0][8]
                for flash in (True, False)
            }
            self.flash[key] = seconds[True] <= seconds[False]
        return self.flash[key]

    def measure(self, case: Case) -> dict[Work, float]:
        read_into_page_cache(self._file(case))
        flash = self._faster_attention(case)
        rates = self._one_stream(case, flash, [work for work in case.works if work.streams == 1])
        batches = [work for work in case.works if work.streams > 1]
        return rates | self._batches(case, flash, batches) if batches else rates


@dataclass
class OpenVino:
    threads: int
    name: str = "OpenVINO"

    def runs(self, case: Case) -> bool:
        return isinstance(case.model.source, str) and case.works[0].phase != "serve"

    def prepare(self, case: Case) -> None:
        self._folder(case)

    def _folder(self, case: Case) -> Path:
        return openvino_peer.exported(case.model, case.weights.replace("bf16", "fp16"))

    def measure(self, case: Case) -> dict[Work, float]:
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
    turns: int = 0

    def runs(self, case: Case) -> bool:
        return case.model == self.model and case.weights == "bf16" and not case.depth

    def prepare(self, case: Case) -> None:
        online.compile_once(online.Case(self.model, 1), self.threads)

    def _rate(self, server: Server, work: Work) -> float:
        seed = f"{self.turns} {work}"
        if work.phase == "serve":
            return _serve(server, work, "serve")
        if work.phase == "prefill":
            return work.tokens / online.first_token_s(
                online.load(server, seed, 1, work.tokens, 1)[0]
            )
        replies = online.load(server, seed, work.streams, SHORT_PROMPT, work.tokens + 2)
        start = max(reply.token_times_s[0] for reply in replies)
        times = [time for reply in replies for time in reply.token_times_s if time > start]
        return len(times) / (max(times) - start)

    def measure(self, case: Case) -> dict[Work, float]:
        if not self.server:
            served = online.Case(self.model, 1)
            compiled = online.compile_once(served, self.threads)
            self.server = online.start_vllm(self.stack, served, self.threads, compiled).server
        self.turns += 1
        return {work: self._rate(self.server, work) for work in case.works}
