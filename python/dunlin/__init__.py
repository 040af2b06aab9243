"""Runs Hugging Face language models, with vLLM's offline interface."""

from dunlin._native import version as _version
from dunlin.inputs import TextPrompt, TokensPrompt
from dunlin.llm import LLM
from dunlin.lora import LoRARequest
from dunlin.outputs import CompletionOutput, Logprob, RequestOutput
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
from dunlin.sampling_params import SamplingParams, StructuredOutputsParams
from dunlin.tokenizer import EncodedChat, Tokenizer

__version__ = _version()
__all__ = [
    "LLM",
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
