"""vLLM's AsyncLLM, which streams under asyncio."""

import asyncio
import dataclasses
import os
from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Any

from dunlin.inputs import Prompt
from dunlin.llm import LLM, EngineArgs
from dunlin.lora import LoRARequest
from dunlin.outputs import CompletionOutput, RequestOutput
from dunlin.sampling_params import RequestOutputKind, SamplingParams
from dunlin.streaming import Stream
from dunlin.tokenizer import Tokenizer

MOST_PIECES = 64  # that are read before other tasks get a turn


async def _ready_pieces(stream: Stream) -> list[CompletionOutput]:
    """Waits until the request has something, which may be only its prompt's outputs."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    descriptor = stream._request.fileno()
    loop.add_reader(descriptor, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)
    pieces: list[CompletionOutput] = []
    while len(pieces) < MOST_PIECES and (piece := stream._poll(0)):
        pieces.append(piece)
    return pieces


def _joined(first: CompletionOutput, second: CompletionOutput) -> CompletionOutput:
    return dataclasses.replace(
        second,
        text=first.text + second.text,
        token_ids=first.token_ids + second.token_ids,
        logprobs=None if first.logprobs is None else first.logprobs + (second.logprobs or []),
    )


async def _results(stream: Stream, kind: RequestOutputKind) -> AsyncGenerator[RequestOutput, None]:
    choices: dict[int, CompletionOutput] = {}
    prompt_logprobs = stream.result.prompt_logprobs
    while not stream._has_ended:
        pieces = await _ready_pieces(stream)
        if not pieces or kind is RequestOutputKind.FINAL_ONLY:
            continue
        for piece in pieces:
            earlier = choices.get(piece.index)
            choices[piece.index] = _joined(earlier, piece) if earlier else piece
        yield dataclasses.replace(
            stream.result,
            outputs=[choices[index] for index in sorted(choices)],
            prompt_logprobs=prompt_logprobs,
            finished=stream._has_ended,
        )
        if kind is RequestOutputKind.DELTA:
            choices, prompt_logprobs = {}, None
    if kind is RequestOutputKind.FINAL_ONLY:
        yield dataclasses.replace(stream.result, finished=True)


class AsyncLLM:
    """It takes LLM's arguments, and `llm` is that model. All requests share one batch."""

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self.llm = LLM(model, **options)
        self._streams: dict[str, Stream | None] = {}  # None while it is being prepared
        self._aborted: set[str] = set()

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "AsyncLLM":
        return cls(**vars(engine_args))

    def get_tokenizer(self) -> Tokenizer:
        return self.llm.get_tokenizer()

    async def generate(
        self,
        prompt: Prompt,
        sampling_params: SamplingParams,
        request_id: str,
        *,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: dict[str, Any] | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Gives results as `sampling_params.output_kind` says. Closing the generator, or cancelling
        its task, cancels the request."""
        if request_id in self._streams:
            raise ValueError(f"a request with the id {request_id!r} is running already")
        self._streams[request_id] = None
        try:
            stream = self._streams[request_id] = await asyncio.to_thread(
                self.llm.stream,
                prompt,
                sampling_params,
                lora_request=lora_request,
                tokenization_kwargs=tokenization_kwargs,
            )
            with stream:
                stream.result.request_id = request_id
                if request_id in self._aborted:
                    stream._cancel()
                async for result in _results(stream, sampling_params.output_kind):
                    yield result
        finally:
            del self._streams[request_id]
            self._aborted.discard(request_id)

    def _abort(self, request_ids: Iterable[str]) -> None:
        for request_id in self._streams.keys() & request_ids:
            self._aborted.add(request_id)
            if stream := self._streams[request_id]:
                stream._cancel()

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """Their choices finish with "abort". An id that is not running is passed over."""
        self._abort([request_id] if isinstance(request_id, str) else request_id)

    async def reset_prefix_cache(self, reset_running_requests: bool = False) -> bool:
        return await asyncio.to_thread(self.llm.reset_prefix_cache, reset_running_requests)

    async def sleep(self, level: int = 1, mode: str = "abort") -> None:
        await asyncio.to_thread(self.llm._model.sleep, level, mode, None)

    async def wake_up(self, tags: Sequence[str] | None = None) -> bool:
        return await asyncio.to_thread(self.llm.wake_up, tags)

    async def is_sleeping(self) -> bool:
        return self.llm.is_sleeping()

    is_paused = is_sleeping

    async def pause_generation(self, *, mode: str = "abort", clear_cache: bool = True) -> None:
        await self.sleep(0, mode)
        if clear_cache:
            await self.reset_prefix_cache(reset_running_requests=True)

    async def resume_generation(self) -> None:
        if not await self.wake_up(["scheduling"]):
            raise RuntimeError("this LLM sleeps; call wake_up")

    async def collective_rpc(self, method: str, *arguments: Any, **keywords: Any) -> list[None]:
        return await asyncio.to_thread(self.llm.collective_rpc, method, *arguments, **keywords)

    def shutdown(self) -> None:
        """Aborts all requests, and frees the model once they have ended."""
        self._abort(list(self._streams))
        self.llm.close()
