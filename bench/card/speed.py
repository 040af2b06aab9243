"""The steps that time things, each beside its target on an H100."""

import importlib.util
import json
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from card.checks import card_server, needing_plugin, prompt
from card.session import Session, Unavailable
from card.shapes import LLAMA_8B
from model_shapes import Config
from suite import figure
from workspace import Command

STREAMS_TARGET = 15_000


def bench(session: Session, model: Path, flags: Sequence[str | int], device: str = "cuda") -> Any:
    sizes = session.sizes
    usual: Command = ["--device", device, "--json", "--max-model-len", "4096"]
    command: Command = [session.dunlin, "bench", model, *usual, "--output-len", str(sizes.decode)]
    return session.json([*command, "--max-num-batched-tokens", sizes.prefill, *flags])


def _add_decode(session: Session, work: str, report: Any, target: float) -> None:
    # The CUDA executor's measurement of the card holds for PJRT too.
    limit = session.figures.setdefault("bandwidth", report["machine_bytes_per_s"])
    measured = f"{figure(report['decode_tokens_per_s'])} tokens/s"
    share = report["decode_bytes_per_s"] / limit
    session.add_share(f"Decode, one stream: {work}", measured, share, "bandwidth", target)


def time_bf16(session: Session) -> None:
    report = bench(session, session.llama, ["--input-len", session.sizes.prefill])
    bandwidth, flops = report["machine_bytes_per_s"], report["machine_flops_per_s"]
    limits = f"{figure(bandwidth / 1e9)} GB/s read, {figure(flops / 1e12)} TFLOP/s"
    session.add(f"Limits of {report['device_description']}, by Dunlin's kernels", limits)
    _add_decode(session, "BF16", report, 0.88)
    prefill = report["prefill_tokens_per_s"]
    session.figures |= {"decode": report["decode_tokens_per_s"], "prefill": prefill}
    measured = (
        f"{figure(prefill)} tokens/s, {report['prefill_flops_per_s'] / flops:.0%} of the limit"
    )
    session.add(f"Prefill of {session.sizes.prefill:,} tokens", measured)


def time_quantized(method: str, target: float, session: Session) -> None:
    report = bench(session, session.llama, ["--input-len", 0, "--quantization", method])
    _add_decode(session, method, report, target)


def time_experts(name: str, config: Config, session: Session, *, prefills: bool = False) -> None:
    tokens = session.sizes.prefill if prefills else 0
    flags: list[str | int] = ["--input-len", tokens, "--load-format", "dummy"]
    report = bench(session, session.config_only(config), flags)
    _add_decode(session, name, report, 0.6)
    if prefills:
        rate = figure(report["prefill_tokens_per_s"])
        session.add(f"Prefill of {tokens:,} tokens: {name}", f"{rate} tokens/s")


def time_pjrt(session: Session) -> None:
    with needing_plugin():
        report = bench(session, session.llama, ["--input-len", 0], "pjrt")
    _add_decode(session, "BF16 through PJRT", report, 0.7)


def time_streams(session: Session) -> None:
    sizes = session.sizes
    flags: list[str | int] = ["--batch-size", sizes.streams, "--depth", sizes.context]
    report = bench(session, session.llama, [*flags, "--input-len", 0, "--repetitions", 1])
    rate = session.figures["streams"] = report["decode_tokens_per_s"]
    work = f"BF16, {sizes.streams} streams at {sizes.context} tokens of context"
    session.add(work, f"{figure(rate)} tokens/s", f"{STREAMS_TARGET:,}", rate >= STREAMS_TARGET)


def time_http(session: Session) -> None:
    sizes = session.sizes
    prompts = [prompt(seed, sizes.context) for seed in range(sizes.streams)]
    flags: list[str | int] = ["--max-num-seqs", sizes.streams]
    flags += ["--max-num-batched-tokens", sizes.prefill]
    with (
        ThreadPoolExecutor(sizes.streams) as pool,
        card_server(session, [session.llama], *flags) as server,
    ):
        replies = list(pool.map(lambda ids: server.complete(ids, 2 * sizes.decode), prompts))
    work = f"BF16, {sizes.streams} streams through HTTP"
    # Only while all of them decode, as `dunlin bench` counts.
    start_s = max(reply.token_times_s[0] for reply in replies)
    end_s = min(reply.token_times_s[-1] for reply in replies)
    if end_s <= start_s:
        work += ", never all at once"
        start_s = min(reply.sent_s for reply in replies)
        end_s = max(reply.token_times_s[-1] for reply in replies)
    tokens = sum(start_s < time_s <= end_s for reply in replies for time_s in reply.token_times_s)
    rate = tokens / (end_s - start_s)
    measured = f"{figure(rate)} tokens/s"
    if "streams" in session.figures:
        session.add_share(work, measured, rate / session.figures["streams"], "that", 0.95)
    else:
        session.add(work, measured)


def sweep_tiles(session: Session) -> None:
    flags = ["--toy"] if session.sizes.is_toy else []
    session.sections["Kernels"] = session.run([session.programs / "dunlin_sweep", *flags])


def time_pytorch(session: Session) -> None:
    if not importlib.util.find_spec("torch"):
        raise Unavailable("this Python has no PyTorch")
    sizes, figures = session.sizes, session.figures
    job = {"config": sizes.shape(LLAMA_8B), "prefill": sizes.prefill, "decode": sizes.decode}
    job["device"] = "cpu" if sizes.is_toy else "cuda"
    peer = session.json([sys.executable, "-B", "-m", "card.pytorch_peer", json.dumps(job)])
    session.add(
        "PyTorch: a copy", f"{figure(peer['copy_bytes_per_s'] / 1e9)} GB/s read and written"
    )
    for key, work, target in [
        ("prefill", "cuBLAS on prefill's products", 0.6),
        ("decode", "PyTorch, compiled and replayed: BF16 decode", 1),
    ]:
        measured = f"{figure(peer[key])} tokens/s"
        if key in figures:
            share = figures[key] / peer[key]
            session.add(
                work, f"{measured}; Dunlin has {share:.0%}", f"{target:.0%}", share >= target
            )
        else:
            session.add(work, measured)
