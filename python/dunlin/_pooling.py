"""LLM's methods for models that embed or classify."""

import ctypes
import itertools
import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dunlin._model import Model
from dunlin._native import FINISH_REASONS, Input, Output, call, library, to_json
from dunlin._progress import Progress
from dunlin._prompts import tokenization_options
from dunlin._request import WAIT_MS, blaming
from dunlin.inputs import Prompts, as_list, as_plain
from dunlin.pooling import (
    ClassificationOutput,
    ClassificationRequestOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingParams,
    PoolingRequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)

Params = PoolingParams | Sequence[PoolingParams] | None
Keywords = Mapping[str, Any] | None


class _Pair(NamedTuple):
    first: str
    second: str


class _Pooled(NamedTuple):
    values: list[Any]
    tokens: list[int]
    cached: int


def _fill(entry: Input, prompt: Any) -> None:
    """ctypes keeps what a field points to alive."""
    if isinstance(prompt, Mapping):
        if unknown := prompt.keys() - {"prompt", "prompt_token_ids"}:
            raise ValueError(f"{min(unknown)} is not supported")
        prompt = as_plain(prompt.get("prompt_token_ids", prompt.get("prompt")))
    if isinstance(prompt, _Pair):
        second = prompt.second.encode()
        entry.pair, entry.pair_length, prompt = second, len(second), prompt.first
    if isinstance(prompt, str):
        text = prompt.encode()
        entry.text, entry.text_length = text, len(text)
    elif isinstance(prompt, list | tuple):
        entry.tokens, entry.token_count = array("i", prompt).tobytes(), len(prompt)
    else:
        raise TypeError(f"{prompt!r:.80} is neither text nor token ids")


def _read(request: ctypes.c_void_p, by_token: bool) -> tuple[int, _Pooled]:
    pointer, count = ctypes.POINTER(Output)(), ctypes.c_size_t()
    while not pointer:
        call(library.dunlin_next, request, WAIT_MS, ctypes.byref(pointer))
    output = pointer.contents
    if FINISH_REASONS[output.finish] == "abort":
        raise RuntimeError("the inputs were aborted, since the model was put to sleep")
    values, width = output.values[: output.value_count], output.value_width
    if by_token:
        values = [values[first : first + width] for first in range(0, len(values), width)]
    tokens = library.dunlin_request_input(request, output.choice, ctypes.byref(count))
    return output.choice, _Pooled(values, tokens[: count.value], output.cached_tokens)


def _pool(model: Model, prompts: Sequence[Any], options: dict[str, Any], show: bool) -> list[Any]:
    model.check_awake()
    inputs, request = (Input * len(prompts))(), ctypes.c_void_p()
    for index, prompt in enumerate(prompts):
        with blaming(f"inputs[{index}]"):
            _fill(inputs[index], prompt)
    results: list[Any] = [None] * len(prompts)
    progress = Progress("Pooling") if show else None
    try:
        arguments = inputs, len(prompts), to_json(options), ctypes.byref(request)
        call(library.dunlin_submit_pooling, model.handle, *arguments)
        for done in range(1, len(prompts) + 1):
            index, pooled = _read(request, options["task"].startswith("token_"))
            results[index] = pooled
            if progress:
                progress.show(done, len(prompts), f"{done} of {len(prompts)} inputs")
    finally:
        library.dunlin_release(request)
        if progress:
            progress.close()
    return results


def _options(task: str, params: PoolingParams, tokenization: Keywords) -> dict[str, Any]:
    if not isinstance(params, PoolingParams):
        raise TypeError(f"{params!r:.80} is not a PoolingParams")
    if params.task not in (None, task):
        raise ValueError(f"pooling_params has the task {params.task}, but this call's is {task}")
    options = {name: value for name, value in vars(params).items() if value is not None}
    options |= options.pop("extra_kwargs", {})
    return options | tokenization_options(tokenization) | {"task": task}


def _cosine(one: list[float], other: list[float]) -> float:
    product = math.fsum(a * b for a, b in zip(one, other, strict=True))
    return product / max(math.hypot(*one) * math.hypot(*other), 1e-24)


def _texts(given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else list(given)
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{text!r:.80} is not text")
    return texts


class PoolingMethods:
    _request_ids: Iterator[int]

    @property
    def _model(self) -> Model:
        raise NotImplementedError

    def _pool(
        self, task: str, prompts: Sequence[Any], params: Params, keywords: Keywords, show: bool
    ) -> list[_Pooled]:
        if not prompts:
            return []
        if params is None or not isinstance(params, Sequence):
            options = _options(task, params or PoolingParams(), keywords)
            return _pool(self._model, prompts, options, show)
        if len(params) != len(prompts):
            raise ValueError(f"{len(prompts)} prompts have {len(params)} pooling_params")
        results: list[_Pooled] = []
        for each, run in itertools.groupby(params):
            first = len(results)
            with blaming(f"from prompts[{first}] on"):
                alike = prompts[first : first + len(list(run))]
                results += self._pool(task, alike, each, keywords, show)
        return results

    def _next_id(self) -> str:
        return str(next(self._request_ids))

    def encode(
        self,
        prompts: Prompts,
        pooling_params: Params = None,
        *,
        use_tqdm: bool = True,
        pooling_task: str | None = None,
        tokenization_kwargs: Keywords = None,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """Pools for a task: embed, classify, token_embed or token_classify."""
        task = pooling_task or getattr(pooling_params, "task", None) or self._model.report["task"]
        task = "embed" if task == "generate" else task  # whose refusal says what to do
        pooled = self._pool(task, as_list(prompts), pooling_params, tokenization_kwargs, use_tqdm)
        return [PoolingRequestOutput(self._next_id(), PoolingOutput(v), t, c) for v, t, c in pooled]

    def embed(
        self,
        prompts: Prompts,
        *,
        use_tqdm: bool = True,
        pooling_params: Params = None,
        tokenization_kwargs: Keywords = None,
    ) -> list[EmbeddingRequestOutput]:
        """A vector for each prompt, in their order."""
        return [
            EmbeddingRequestOutput(self._next_id(), EmbeddingOutput(values), tokens, cached)
            for values, tokens, cached in self._pool(
                "embed", as_list(prompts), pooling_params, tokenization_kwargs, use_tqdm
            )
        ]

    def classify(
        self,
        prompts: Prompts,
        *,
        pooling_params: Params = None,
        use_tqdm: bool = True,
        tokenization_kwargs: Keywords = None,
    ) -> list[ClassificationRequestOutput]:
        """Each label's probability, for each prompt."""
        return [
            ClassificationRequestOutput(self._next_id(), ClassificationOutput(values), ids, cached)
            for values, ids, cached in self._pool(
                "classify", as_list(prompts), pooling_params, tokenization_kwargs, use_tqdm
            )
        ]

    def score(
        self,
        data_1: str | Sequence[str],
        data_2: str | Sequence[str],
        /,
        *,
        use_tqdm: bool = True,
        pooling_params: PoolingParams | None = None,
        tokenization_kwargs: Keywords = None,
        chat_template: str | None = None,
    ) -> list[ScoringRequestOutput]:
        """Scores one query against each document, or each query against its own: by a
        cross-encoder's label, or by the cosine of an embedder's vectors."""
        queries, documents, report = _texts(data_1), _texts(data_2), self._model.report
        if len(queries) not in (1, len(documents)):
            raise ValueError(f"{len(queries)} queries do not pair with {len(documents)} documents")
        keywords = {"chat_template": chat_template, **(tokenization_kwargs or {})}
        settings = pooling_params, keywords, use_tqdm
        if report["task"].endswith("classify"):
            if report["dimensions"] != 1:
                raise ValueError(f"this model has {report['dimensions']} labels; use LLM.classify")
            pairs = list(map(_Pair, itertools.cycle(queries), documents))
            scored = [(v[0], t, c) for v, t, c in self._pool("classify", pairs, *settings)]
        else:
            pooled = self._pool("embed", queries + documents, *settings)
            scored = [
                (_cosine(a.values, b.values), a.tokens + b.tokens, a.cached + b.cached)
                for a, b in zip(itertools.cycle(pooled[: len(queries)]), pooled[len(queries) :])
            ]
        return [ScoringRequestOutput(self._next_id(), ScoringOutput(s), t, c) for s, t, c in scored]
