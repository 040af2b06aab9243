"""A request's options, with vLLM's names and defaults. The library checks them."""

import copy
from dataclasses import dataclass
from enum import Enum
from typing import Any

# The fields that the library does not see. Only the first two change anything.
_OF_THE_BINDING = {
    "detokenize",
    "output_kind",
    "stream_interval",
    "flat_logprobs",
    "skip_clone",
    "skip_reading_prefix_cache",
    "spaces_between_special_tokens",
    "output_text_buffer_length",
}


class RequestOutputKind(Enum):
    """What AsyncLLM gives each time: all so far, what is new, or nothing until the end."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass(kw_only=True)
class StructuredOutputsParams:
    """Set one of the first six."""

    json: str | dict[str, Any] | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    structural_tag: str | dict[str, Any] | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None
    whitespace_pattern: str | None = None


@dataclass
class SamplingParams:
    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    structured_outputs: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    response_format: dict[str, Any] | None = None
    truncate_prompt_tokens: int | None = None
    truncation_side: str | None = None
    shown_special_tokens: str | None = None
    cache_salt: str | None = None
    logprob_token_ids: list[int] | None = None
    use_beam_search: bool = False
    length_penalty: float = 1.0
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    stream_interval: int | None = None
    flat_logprobs: bool = False
    skip_clone: bool = False
    skip_reading_prefix_cache: bool | None = None
    spaces_between_special_tokens: bool = True
    output_text_buffer_length: int = 0
    # The library refuses these when they ask for anything.
    watermarking: bool | None = None
    extra_args: dict[str, Any] | None = None
    thinking_token_budget: int | None = None
    repetition_detection: Any = None
    prompt_logprob_token_ids: Any = None
    prompt_logprob_start: int | None = None
    routed_experts_prompt_start: int | None = None
    trace_decode_token_ids: list[int] | None = None

    @classmethod
    def from_optional(cls, **fields: Any) -> "SamplingParams":
        """None leaves a default, except in max_tokens."""
        return cls(**{k: v for k, v in fields.items() if v is not None or k == "max_tokens"})

    def library_options(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if v is not None and k not in _OF_THE_BINDING}

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)


@dataclass
class BeamSearchParams:
    """Beams go by the model's own log-probabilities, so `temperature` changes nothing."""

    beam_width: int
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0
    length_penalty: float = 1.0
    include_stop_str_in_output: bool = False
    structured_outputs: StructuredOutputsParams | None = None
    skip_special_tokens: bool = True
