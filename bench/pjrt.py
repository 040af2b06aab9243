"""The pjrt suite, on OpenXLA's CPU plug-in: that work follows the real step, what the host adds to
it, and the same model jitted in JAX."""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

from checkpoints import SMOL_135M, Model
from model_shapes import DEEPSEEK_V2_LITE
from suite import Settings, Table, figure, in_turn, median_ratio
from workspace import Command, cached, call, call_for_json

ROOT = Path(__file__).parents[1]
JAX_VERSION = "0.10.2"
ROUNDS, INPUT_LEN, OUTPUT_LEN = 3, 512, 64
AT_256 = ["--depth=256", "--input-len=0", "--output-len=32", "--max-num-batched-tokens=32"]
SMALL_EXPERTS = DEEPSEEK_V2_LITE | {
    "num_hidden_layers": 4,
    "first_k_dense_replace": 0,
    "vocab_size": 32000,
    "hidden_size": 768,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "moe_intermediate_size": 384,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
}
FEW_EXPERTS, MANY_EXPERTS = (
    Model(f"{count}-small-experts", SMALL_EXPERTS | {"n_routed_experts": count})
    for count in (8, 128)
)

Report = dict[str, Any]
Case = Callable[[Settings], Table]


@cache
def _plugin() -> str:
    return call([ROOT / "scripts/pjrt-plugin"]).splitlines()[-1]


def _bench(settings: Settings, model: Model, *flags: str, launcher: Command = ()) -> Report:
    command: Command = [settings.dunlin, "bench", model.folder(), "--json", "--device=pjrt"]
    report: Report = call_for_json([*launcher, *command, f"--pjrt-plugin={_plugin()}", *flags])[0]
    return report


def _in_rounds(settings: Settings, *sides: Callable[[], Report]) -> list[list[Report]]:
    reports: list[list[Report]] = [[] for _ in sides]
    for number in range(settings.rounds or ROUNDS):
        for side in in_turn(range(len(sides)), number):
            reports[side].append(sides[side]())
    return reports


def _compare_steps(settings: Settings, caption: str, **sides: Callable[[], Report]) -> Table:
    small, large = (
        [1000 / report["decode_tokens_per_s"] for report in reports]
        for reports in _in_rounds(settings, *sides.values())
    )
    row = {name: figure(median(times)) for name, times in zip(sides, (small, large), strict=True)}
    return Table(
        f"Milliseconds of a decode step after 256 tokens, {caption}.",
        [row | {"Ratio": median_ratio(large, small)}],
    )


def _lengths(settings: Settings) -> Table:
    stretch = "--hf-overrides=" + json.dumps({"max_position_embeddings": 32768})
    sides = {
        f"{most:,}": partial(
            _bench, settings, SMOL_135M, *AT_256, stretch, f"--max-model-len={most}"
        )
        for most in (512, 32768)
    }
    return _compare_steps(settings, f"of {SMOL_135M.name} by `--max-model-len`", **sides)


def _experts(settings: Settings) -> Table:
    sides = {
        name: partial(_bench, settings, model, *AT_256, "--max-model-len=512")
        for name, model in {"8": FEW_EXPERTS, "128": MANY_EXPERTS}.items()
    }
    return _compare_steps(settings, "by the number of experts, of which 2 are chosen", **sides)


def _traced_calls(settings: Settings, model: Model) -> list[tuple[str, int, int, int]]:
    """The plug-in's calls while it decodes: their names, nanoseconds, and bytes read back."""
    with tempfile.TemporaryDirectory() as folder:
        wrapper, trace = Path(folder, "wrapper.so"), Path(folder, "trace")
        source = ROOT / "tests/faults/pjrt_plugin.c"
        call(["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT}/src", source, "-o", wrapper])
        launcher = ["env", f"FAKE_PJRT_INNER={_plugin()}", f"FAKE_PJRT_TRACE={trace}"]
        flags = [*AT_256, "--max-model-len=512", "--repetitions=1", f"--pjrt-plugin={wrapper}"]
        _bench(settings, model, *flags, launcher=launcher)
        lines = map(str.split, trace.read_text().splitlines())
        calls = [(name, int(start), int(end), int(size)) for name, start, end, size in lines]
    reads = [place for place, (name, *_) in enumerate(calls) if name == "download"]
    return calls[reads[-22] : reads[-2]]


def _host_row(settings: Settings, model: Model) -> dict[str, str]:
    report = _bench(settings, model, *AT_256, "--max-model-len=512", "--repetitions=1", "--profile")
    profile = report["decode_profile"]
    own_ns = sum(entry["nanoseconds"] for name, entry in profile.items() if name != "device")
    calls = _traced_calls(settings, model)
    steps = sum(name == "download" for name, *_ in calls)
    # A step's first call to the plug-in is an upload, which comes after the last one's waits.
    gaps = [
        later[1] - earlier[2]
        for earlier, later in zip(calls, calls[1:], strict=False)
        if earlier[0] == "await" and later[0] != "await"
    ]
    return {
        "Model": model.name,
        "Vocabulary": f"{json.loads((model.folder() / 'config.json').read_text())['vocab_size']:,}",
        "The engine's µs": figure(own_ns / 32 / 1000),
        "µs from a result to the next call": figure(median(gaps) / 1000),
        "Bytes read back": figure(sum(size for *_, size in calls) / steps),
    }


def _host(settings: Settings) -> Table:
    rows = [_host_row(settings, model) for model in (SMOL_135M, FEW_EXPERTS)]
    return Table("The host's part of a greedy decode step.", rows)


def _install_jax(folder: Path) -> None:
    uv = Path(sys.executable).with_name("uv")
    call([uv, "venv", "--python", sys.executable, folder])
    call([uv, "pip", "install", "--python", folder, f"jax=={JAX_VERSION}", "safetensors"])


def _time_jax(dtype: str) -> Report:
    python = cached(f"jax-{JAX_VERSION}", _install_jax) / "bin/python"
    script: Command = [python, ROOT / "bench/time_jax.py", SMOL_135M.folder()]
    report: Report = call_for_json(
        ["env", "JAX_PLATFORMS=cpu", *script, dtype, INPUT_LEN, OUTPUT_LEN]
    )[0]
    return report


def _jax(settings: Settings) -> Table:
    rows = []
    for dtype in ("float32", "bfloat16"):
        flags = [f"--dtype={dtype}", f"--input-len={INPUT_LEN}", f"--output-len={OUTPUT_LEN}"]
        sides = _in_rounds(
            settings, partial(_bench, settings, SMOL_135M, *flags), partial(_time_jax, dtype)
        )
        for phase, tokens in {"prefill": INPUT_LEN, "decode": OUTPUT_LEN}.items():
            ours, theirs = ([turn[f"{phase}_tokens_per_s"] for turn in side] for side in sides)
            rows.append(
                {
                    "Test": f"{dtype}, {phase} {tokens}",
                    "Dunlin": figure(median(ours)),
                    "JAX": figure(median(theirs)),
                    "Ratio": median_ratio(ours, theirs),
                }
            )
    return Table(f"Median tokens per second of {SMOL_135M.name}, beside JAX {JAX_VERSION}.", rows)


CASES: dict[str, Case] = {"lengths": _lengths, "experts": _experts, "host": _host, "jax": _jax}


def prepare(cases: Sequence[Case], _settings: Settings) -> None:
    _plugin()
    for model in [SMOL_135M, FEW_EXPERTS, *([MANY_EXPERTS] if _experts in cases else [])]:
        model.folder()
    if _jax in cases:
        cached(f"jax-{JAX_VERSION}", _install_jax)


def run(cases: Sequence[Case], settings: Settings) -> list[Table]:
    return [case(settings) for case in cases]
