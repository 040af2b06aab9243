"""The cache folder that holds peers and model files, and running the programs that fill it."""

import fcntl
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import Any

CACHE = Path(os.environ["DUNLIN_BENCH_CACHE"])  # bench/run gives it a default

Command = Sequence[str | int | Path]


class BenchError(Exception):
    """A failure to report in a few lines, without a traceback."""


# What a program that breaks, hangs up or prints nonsense causes.
FAILURES = (BenchError, OSError, HTTPException, json.JSONDecodeError)


def note(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def words(command: Command) -> list[str]:
    return [str(word) for word in command]


def last_lines(log: str) -> str:
    return "\n".join(log.splitlines()[-20:])


def _failure(command: Command, log: str) -> BenchError:
    return BenchError(f"{shlex.join(words(command))} failed:\n{last_lines(log)}")


def call(command: Command) -> str:
    """Runs a set-up step and gives its output, which is shown only if it fails."""
    result = subprocess.run(
        words(command),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        raise _failure(command, result.stdout)
    return result.stdout


def call_for_json(command: Command) -> tuple[Any, int]:
    """Gives the JSON that a program prints, and its peak resident bytes."""
    with (
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        # Some peers leave a log where they run.
        subprocess.Popen(words(command), stdout=output, stderr=log, cwd=CACHE) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode != 0:
            raise _failure(command, log.read())
        return json.load(output), usage.ru_maxrss * 1024


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """The folder CACHE/name, which `make` fills unless an earlier run finished doing so."""
    folder = CACHE / name
    finished = folder / ".finished"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            note(f"making {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            finished.touch()
    return folder
