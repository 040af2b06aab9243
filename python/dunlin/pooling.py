"""The settings and results of embedding, scoring and classifying, with vLLM's fields."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Outputs = TypeVar("Outputs")


@dataclass(kw_only=True)
class PoolingParams:
    """None leaves a setting to the checkpoint. `prompt_name` chooses among its prompts."""

    use_activation: bool | None = None
    dimensions: int | None = None
    task: str | None = None
    prompt_name: str | None = None
    truncate_prompt_tokens: int | None = None
    extra_kwargs: dict[str, Any] | None = None  # further options, such as a pair's instruction


@dataclass(kw_only=True)
class PoolerConfig:
    """For `LLM(pooler_config=...)`: what is to differ from the checkpoint's own pooling."""

    task: str | None = None
    pooling_type: str | None = None
    seq_pooling_type: str | None = None
    tok_pooling_type: str | None = None
    use_activation: bool | None = None
    dimensions: int | None = None
    logit_mean: float | None = None
    logit_sigma: float | None = None


@dataclass
class PoolingOutput:
    """A vector, or under a task for tokens a list of them."""

    data: list[float] | list[list[float]]


@dataclass
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)


@dataclass
class ClassificationOutput:
    probs: list[float]

    @property
    def num_classes(self) -> int:
        return len(self.probs)


@dataclass
class ScoringOutput:
    score: float


@dataclass
class PoolingRequestOutput(Generic[Outputs]):
    request_id: str
    outputs: Outputs
    prompt_token_ids: list[int]
    num_cached_tokens: int = 0
    finished: bool = True


class EmbeddingRequestOutput(PoolingRequestOutput[EmbeddingOutput]):
    pass


class ClassificationRequestOutput(PoolingRequestOutput[ClassificationOutput]):
    pass


class ScoringRequestOutput(PoolingRequestOutput[ScoringOutput]):
    pass
