"""The steps that say whether the kernels are right."""

import random
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from json import loads
from typing import Any

from card.session import Session, Unavailable
from card.shapes import last_layers
from model_shapes import Config
from servers import Server, serving
from workspace import BenchError, Command

# Only the messages about a missing plug-in name this flag.
_NO_PLUGIN = "--pjrt-plugin"


def describe_machine(session: Session) -> None:
    text = session.run([session.dunlin, "--version"])
    if shutil.which("nvidia-smi"):
        text += session.run(["nvidia-smi"])
    session.sections["Machine"] = f"```\n{text}```"


@contextmanager
def needing_plugin() -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        if _NO_PLUGIN in str(error):
            raise Unavailable("no PJRT plug-in; DUNLIN_PJRT_PLUGIN names one") from error
        raise


def check_device(device: str, session: Session) -> None:
    with needing_plugin():
        table = session.run([session.dunlin, "check", "--device", device])
    session.sections[f"dunlin check --device {device}"] = f"```\n{table}```"
    session.add(f"`dunlin check` on `{device}`", "passes", "passes", True)


def sanitize(tool: str, session: Session) -> None:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if not program:
        raise Unavailable("compute-sanitizer is not installed")
    flags = ["--tool", tool, "--error-exitcode", "9", "--print-limit", "10"]
    session.run([program, *flags, session.dunlin, "check", "--device", "cuda"])
    session.add(f"`compute-sanitizer --tool {tool}`", "clean", "clean", True)


def prompt(seed: int, length: int) -> list[int]:
    return random.Random(seed).choices(range(256), k=length)


@contextmanager
def card_server(session: Session, model: Command, *flags: str | int) -> Iterator[Server]:
    """`model` is a folder, and perhaps flags for loading it."""
    command: Command = [session.dunlin, "serve", *model, "--device", "cuda", *flags]
    # Answers from random weights repeat themselves, which would flatter speculation.
    command = [*command, "--speculative-config", "off", "--max-model-len", 4096]
    with serving(command, {}) as server, server.awake():
        yield server


def _answer(server: Server, session: Session, seed: int, adapters: Sequence[str]) -> Any:
    sizes = session.sizes
    named = {"model": adapters[seed % len(adapters)]} if adapters else {}
    lines = server.lines(prompt(seed, sizes.context + seed), sizes.decode // 4, logprobs=1, **named)
    choice = loads(b"".join(lines))["choices"][0]
    return choice["token_ids"], choice["logprobs"]["token_logprobs"]


def compare_bits(
    session: Session, name: str, model: Command, adapters: Sequence[str] = ()
) -> float:
    """Gives the seconds that the server took to start."""
    sizes = session.sizes
    with card_server(session, model) as server:
        ready_s = server.ready_s
        alone, warm = (_answer(server, session, 0, adapters) for _ in range(2))
        if any(_answer(server, session, 0, [other]) == alone for other in adapters[1:]):
            raise BenchError(f"two adapters give the same answer:\n{alone}")
    chunked = [
        "--max-num-batched-tokens",
        str(sizes.chunk),
        "--max-num-seqs",
        str(sizes.neighbours),
    ]
    with (
        ThreadPoolExecutor(sizes.neighbours) as pool,
        card_server(session, model, *chunked) as server,
    ):
        seeds = range(-sizes.neighbours // 2 + 1, sizes.neighbours // 2 + 1)
        answers = list(pool.map(lambda seed: _answer(server, session, seed, adapters), seeds))
    among = answers[seeds.index(0)]
    if not alone == warm == among:
        raise BenchError(f"the bits differ:\nalone {alone}\nwarm  {warm}\namong {among}")
    work = f"`serve`{name}: alone, with a warm cache, chunked among {sizes.neighbours} streams"
    session.add(work, "the same bits", "the same bits", True)
    return ready_s


def check_bits(session: Session) -> None:
    ready_s = compare_bits(session, "", [session.llama])
    session.add("From start to ready", f"{ready_s:.1f} s", "under 10 s", ready_s < 10)


def check_bits_of(name: str, config: Config, session: Session) -> None:
    """Six layers have every kind, and load in a moment."""
    folder = session.config_only(last_layers(config, 6))
    compare_bits(session, f", {name}", [folder, "--load-format", "dummy"])
