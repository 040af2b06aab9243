"""OpenVINO GenAI as a peer, in an environment of its own."""

import sys
from pathlib import Path

from checkpoints import Model
from workspace import cached, call

EXPORTER = "optimum-intel==2.2.0"
PACKAGES = [EXPORTER, "torch==2.13.0", "nncf", "openvino-genai"]


def _install(folder: Path) -> None:
    uv = Path(sys.executable).with_name("uv")
    call([uv, "venv", "--python", sys.executable, folder])
    call([uv, "pip", "install", "--python", folder, *PACKAGES])


def program(name: str) -> Path:
    return cached(EXPORTER.replace("==", "-"), _install) / "bin" / name


def exported(model: Model, weight_format: str) -> Path:
    """The model in fp16, int8 or int4, with the exporter's defaults."""

    def export(folder: Path) -> None:
        task = ["--task", "text-generation-with-past", "--weight-format", weight_format]
        # Groups of 128 do not divide every width.
        task += ["--group-size-fallback", "adjust"] if weight_format == "int4" else []
        call([program("optimum-cli"), "export", "openvino", "-m", model.folder(), *task, folder])

    return cached(f"{model.name}-openvino-{weight_format}", export)
