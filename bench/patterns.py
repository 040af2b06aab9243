"""Tokenising with PCRE2, which Dunlin uses, and with Oniguruma, for which patterns are written.

Run it after `make`, and `scripts/install-packages bench`: python3 bench/patterns.py
"""

import json
import random
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZE = 1_000_000
ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
REST = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "Llama 3": rf"{ENDINGS}|{LEAD}\p{{L}}+|{REST}",
    "gpt-oss": f"{LEAD}{UPPER}*{LOWER}+{ENDINGS}?|{LEAD}{UPPER}+{LOWER}*{ENDINGS}?|"
    + REST.replace(r"[\r\n]*", r"[\r\n/]*"),
}


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def repeated(files: str) -> str:
    text = "".join(path.read_text() for path in sorted(ROOT.glob(files)))
    return (text * (SIZE // len(text) + 1))[:SIZE]


def texts() -> dict[str, str]:
    draw = random.Random(0)
    ideographs = [chr(code) for code in range(0x4E00, 0x5A00)] + ["\u3002"] * 250
    return {
        "Prose": repeated("docs/*.md"),
        "Code": repeated("src/engine/*.c"),
        "Chinese": "".join(draw.choices(ideographs, k=SIZE // 3)),
        "One word": "".join(draw.choices("etaoinshr", k=SIZE)),
    }


def build(program: Path) -> None:
    packages = ["oniguruma", "libpcre2-8", "libutf8proc", "json-c", "libcrypto"]
    libraries = output("pkg-config", "--libs", *packages)
    sources = [ROOT / "bench/patterns.c", ROOT / "build/libdunlin_static.a"]
    options = ["-O2", "-D_GNU_SOURCE", f"-I{ROOT}/src", f"-I{ROOT}/include"]
    output("cc", *options, *sources, "-Wl,--wrap=dn_search_next", *libraries.split(), "-lm",
           "-o", program)  # fmt: skip


def main(folder: Path) -> None:
    build(folder / "patterns")
    source = Path(output(ROOT / "build/dunlin", "pull", MODEL, "--load-format=dummy").strip())
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    samples = texts()
    for name, text in samples.items():
        (folder / name).write_text(text)
    print("| Pattern | Text | PCRE2, MB/s | Oniguruma, MB/s |\n|---|---|---|---|")
    for family, pattern in PATTERNS.items():
        steps = [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]
        tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        rows = output(folder / "patterns", folder, pattern, *(folder / name for name in samples))
        for name, row in zip(samples, rows.splitlines(), strict=True):
            print(f"| {family} | {name} | {row.replace(' ', ' | ')} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
