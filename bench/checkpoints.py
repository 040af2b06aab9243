"""The models that the benchmarks run."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download

import model_shapes
import random_checkpoint
from workspace import cached


@cache
def _download(hub_id: str) -> Path:
    files = ["*config.json", "tokenizer.json", "special_tokens_map.json", "*.safetensors"]
    return Path(snapshot_download(hub_id, allow_patterns=files))


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    source: str | model_shapes.Config  # a hub id, or a shape to fill with random weights

    def folder(self) -> Path:
        source = self.source
        if isinstance(source, str):
            return _download(source)
        return cached(self.name, lambda folder: random_checkpoint.write(source, folder))


SMOL_135M = Model("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")
SMOL_1_7B = Model("SmolLM2-1.7B", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
DEEPSEEK = Model("DeepSeek-V2-Lite-6-layers", model_shapes.DEEPSEEK_V2_LITE)
PHI = Model("Phi-3-mini", model_shapes.PHI_3_MINI)
QWEN3_MOE = Model("Qwen3-30B-A3B-4-layers", model_shapes.QWEN3_30B_A3B)
QWEN3_5_MOE = Model("Qwen3.5-35B-A3B-4-layers", model_shapes.QWEN3_5_35B_A3B)
GEMMA4_MOE = Model("Gemma-4-26B-A4B-6-layers", model_shapes.GEMMA_4_26B_A4B)
