"""The weight formats that the fidelity suite compares."""

from dataclasses import dataclass

from checkpoints import SMOL_1_7B

MODEL = SMOL_1_7B


@dataclass(frozen=True)
class Format:
    name: str
    peers: tuple[str, ...] = ()  # llama.cpp's types of about the same size

    def flags(self) -> list[str]:
        return [] if self is BF16 else ["--quantization", self.name]


BF16 = Format("bf16")
FORMATS = {
    each.name: each
    for each in (BF16, Format("fp8"), Format("int8", ("Q8_0",)), Format("int4", ("Q4_0", "Q4_K_M")))
}
