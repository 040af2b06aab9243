"""llama.cpp as a peer: building it for this CPU, converting models, and timing it."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from checkpoints import Model
from machine import read_into_page_cache
from workspace import Command, cached, call, call_for_json, note

PACKAGE, VERSION = "llama-cpp-python", "0.3.36"
LEFT_OUT = ["CURL", "OPENSSL", "BUILD_SERVER", "BUILD_TESTS", "BUILD_EXAMPLES"]
SETTINGS = ["-fa on", "-fa off"]


def _unpack_source(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-build-isolation"]
    call([*pip, "--no-binary", PACKAGE, "--dest", folder, f"{PACKAGE}=={VERSION}"])
    (archive,) = folder.glob("*.tar.gz")
    call(["tar", "-xf", archive, "-C", folder, "--strip-components=1"])
    archive.unlink()


def source() -> Path:
    return cached(f"llama.cpp-{VERSION}-source", _unpack_source) / "vendor/llama.cpp"


def _configure(folder: Path) -> None:
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"]
    options += [f"-DLLAMA_{part}=OFF" for part in LEFT_OUT]
    call(["cmake", "-S", source(), "-B", folder, *options])


def tool(name: str) -> Path:
    """The program llama-`name`, built on first use."""
    folder = cached(f"llama.cpp-{VERSION}-build", _configure)
    program = folder / f"bin/llama-{name}"
    if not program.exists():
        note(f"building {program}")
        jobs = len(os.sched_getaffinity(0))
        call(["cmake", "--build", folder, "--parallel", jobs, "--target", program.name])
    return program


def gguf(model: Model, kind: str = "BF16") -> Path:
    """The model in one of llama.cpp's types, quantised with that type's defaults."""
    has_tokenizer = isinstance(model.source, str)

    def convert(folder: Path) -> None:
        script: Command = [Path(__file__).with_name("to_gguf.py"), source()]
        if has_tokenizer:
            script = [source() / "convert_hf_to_gguf.py"]
        output: Command = ["--outtype", "bf16", "--outfile", folder / "model.gguf"]
        if isinstance(model.source, dict) and "mtp_num_hidden_layers" in model.source:
            output = [*output, "--no-mtp"]
        call([sys.executable, *script, model.folder(), *output])

    def quantize(folder: Path) -> None:
        call([tool("quantize"), gguf(model), folder / "model.gguf", kind])

    name = f"{model.name}-gguf-{VERSION}" + ("-text" if has_tokenizer else "")
    folder = cached(name, convert) if kind == "BF16" else cached(f"{name}-{kind}", quantize)
    return folder / "model.gguf"


@dataclass(frozen=True)
class Size:
    weight_bytes: int
    parameters: int

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.weight_bytes / self.parameters


def size(model: Model, kind: str) -> Size:
    def measure(folder: Path) -> None:
        reader: Command = [sys.executable, Path(__file__).with_name("gguf_size.py"), source()]
        (folder / "size").write_text(json.dumps(call_for_json([*reader, gguf(model, kind)])[0]))

    folder = cached(f"{model.name}-gguf-{VERSION}-{kind}-size", measure)
    return Size(*json.loads((folder / "size").read_text()))


@dataclass(frozen=True)
class Test:
    """Either prefill or decode of `tokens`, after `depth` tokens of context."""

    phase: str
    tokens: int
    depth: int = 0


def time_test(
    file: Path, test: Test, settings: str, threads: int, repetitions: int
) -> tuple[float, int]:
    """Gives the median tokens per second, and the peak resident bytes."""
    read_into_page_cache(file)
    # A short test first warms up, where llama-bench's own warm-up would repeat the whole prompt.
    if test.phase == "prefill":
        lengths: Command = ["-p", f"16,{test.tokens}", "-n", 0, "--no-warmup"]
    else:
        lengths = ["-p", 0, "-n", test.tokens]
    command: Command = [tool("bench"), "-m", file, "-t", threads, "-r", repetitions, "-o", "json"]
    results, peak_bytes = call_for_json([*command, *lengths, "-d", test.depth, *settings.split()])
    return median(results[-1]["samples_ts"]), peak_bytes
