"""Where the tests find the build under test and the files they read."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DUNLIN_BUILD", ROOT / "build")).resolve()
DUNLIN = BUILD / "dunlin"
BINDING_VARIABLES = {
    "DUNLIN_LIBRARY": str(BUILD / "libdunlin.so"),
    "PYTHONPATH": str(ROOT / "python"),
}
EMULATOR = os.environ.get("DUNLIN_TEST_LAUNCHER", "").split()
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Published configs, templates and tokenizers: other people's work, so not in the repository.
PUBLISHED = Path(os.environ.get("DUNLIN_PUBLISHED_FILES", ROOT.parent / "shared" / "data"))
needs_published = pytest.mark.skipif(not PUBLISHED.is_dir(), reason=f"{PUBLISHED} is absent")


def driver(name):
    return BUILD / "tests" / name


def smol_folder():
    from huggingface_hub import snapshot_download

    patterns = ["*config.json", "tokenizer.json", "special_tokens_map.json", "model.safetensors"]
    return Path(snapshot_download(SMOL, allow_patterns=patterns))
