"""The results of vLLM's beam search. The library does the searching."""

from dataclasses import dataclass

from dunlin.lora import LoRARequest
from dunlin.outputs import Logprob


@dataclass
class BeamSearchSequence:
    """`tokens` and `text` begin with the prompt; `logprobs` are of what follows it."""

    tokens: list[int]
    logprobs: list[dict[int, Logprob]]
    lora_request: LoRARequest | None = None
    cum_logprob: float = 0.0
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None


@dataclass
class BeamSearchOutput:
    sequences: list[BeamSearchSequence]  # the best first
