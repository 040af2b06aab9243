"""What the steps share: the programs, the models, the time that is left and the results."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import random_checkpoint
from card.shapes import LLAMA_8B, Sizes
from model_shapes import Config
from workspace import BenchError, Command, cached, last_lines, words

LONGEST_PROGRAM_S = 100  # so that one that hangs leaves time for the others


class Unavailable(BenchError):
    """A step cannot run on this machine, which is no failure of Dunlin's."""


@dataclass
class Session:
    programs: Path
    sizes: Sizes
    end_s: float
    rows: list[dict[str, str]] = field(default_factory=list)
    sections: dict[str, str] = field(default_factory=dict)  # Markdown, by heading
    figures: dict[str, float] = field(default_factory=dict)  # that later steps compare with
    has_failed: bool = False

    @property
    def dunlin(self) -> Path:
        return self.programs / "dunlin"

    @cached_property
    def llama(self) -> Path:
        """A whole checkpoint, which is in the page cache from being written."""
        config = self.sizes.shape(LLAMA_8B)
        return cached("llama", lambda folder: random_checkpoint.write(config, folder))

    def config_only(self, config: Config) -> Path:
        def write(folder: Path) -> None:
            (folder / "config.json").write_text(json.dumps(self.sizes.shape(config)))

        return cached(f"{config['model_type']}-{config['num_hidden_layers']}-config", write)

    def seconds_left(self) -> float:
        return self.end_s - time.monotonic()

    def run(self, command: Command) -> str:
        """Gives the standard output of a program that succeeds in time."""
        limit_s = self.seconds_left() if self.sizes.is_toy else LONGEST_PROGRAM_S
        limit_s = min(limit_s, self.seconds_left())
        with subprocess.Popen(
            words(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, log = process.communicate(timeout=limit_s)
            except subprocess.TimeoutExpired:
                raise BenchError(f"{command[0]} did not end in {limit_s:.0f} s") from None
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode != 0:
            status = f"{command[0]} ended with {process.returncode}"
            raise BenchError(f"{status}:\n{output[:20_000]}\n{last_lines(log)}")
        return output

    def json(self, command: Command) -> Any:
        return json.loads(self.run(command))

    def add(self, work: str, measured: str, target: str = "", is_met: bool | None = None) -> None:
        result = "" if is_met is None else "met" if is_met else "MISSED"
        self.rows.append({"Work": work, "Measured": measured, "Target": target, "Result": result})

    def add_share(self, work: str, measured: str, share: float, of: str, target: float) -> None:
        self.add(work, f"{measured}, {share:.0%} of {of}", f"{target:.0%}", share >= target)
