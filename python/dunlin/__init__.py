"""Runs Hugging Face language models, with vLLM's offline interface."""

from dunlin._native import version as _version
from dunlin.async_llm import AsyncLLM
from dunlin.beam_search import BeamSearchOutput, BeamSearchSequence
from dunlin.inputs import EmbedsPrompt, TextPrompt, TokensPrompt
from dunlin.llm import LLM, EngineArgs
from dunlin.lora import LoRARequest
from dunlin.outputs import CompletionOutput, Logprob, RequestOutput, ToolCall
from dunlin.pooling import (
    ClassificationOutput,
    ClassificationRequestOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolerConfig,
    PoolingOutput,
    PoolingParams,
    PoolingRequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from dunlin.sampling_params import (
    BeamSearchParams,
    RequestOutputKind,
    SamplingParams,
    StructuredOutputsParams,
)
from dunlin.streaming import Stream
from dunlin.tokenizer import BatchEncoding, EncodedChat, Tokenizer, get_tokenizer

AsyncEngineArgs, AsyncLLMEngine = EngineArgs, AsyncLLM
__version__ = _version()
__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "BatchEncoding",
    "BeamSearchOutput",
    "BeamSearchParams",
    "BeamSearchSequence",
    "EmbedsPrompt",
    "EngineArgs",
    "RequestOutputKind",
    "Stream",
    "ToolCall",
    "get_tokenizer",
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "PoolerConfig",
    "PoolingOutput",
    "PoolingParams",
    "PoolingRequestOutput",
    "ScoringOutput",
    "ScoringRequestOutput",
    "CompletionOutput",
    "EncodedChat",
    "LoRARequest",
    "Logprob",
    "RequestOutput",
    "SamplingParams",
    "StructuredOutputsParams",
    "TextPrompt",
    "Tokenizer",
    "TokensPrompt",
]
