"""LLM's methods for evaluation and training loops."""

import ctypes
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from dunlin._model import Model
from dunlin._native import call, library, to_json
from dunlin.beam_search import BeamSearchOutput, BeamSearchSequence
from dunlin.inputs import Prompts
from dunlin.lora.request import LoRARequests
from dunlin.outputs import RequestOutput
from dunlin.sampling_params import BeamSearchParams, SamplingParams
from dunlin.tokenizer import Tokenizer


class TrainingMethods(ABC):
    _tokenizer: Tokenizer | None

    @property
    @abstractmethod
    def _model(self) -> Model: ...

    @abstractmethod
    def generate(
        self,
        prompts: Prompts,
        sampling_params: SamplingParams,
        *,
        use_tqdm: bool,
        lora_request: LoRARequests,
    ) -> list[RequestOutput]: ...

    def beam_search(
        self,
        prompts: Prompts,
        params: BeamSearchParams,
        lora_request: LoRARequests = None,
        use_tqdm: bool = False,
        concurrency_limit: int | None = None,
    ) -> list[BeamSearchOutput]:
        """The `beam_width` best continuations of each prompt. The scheduler does what
        `concurrency_limit` is for."""
        most = self._model.report["max_logprobs"]
        offered = 2 * params.beam_width
        options = {name: value for name, value in vars(params).items() if name != "beam_width"}
        sampling = SamplingParams(
            n=params.beam_width,
            use_beam_search=True,
            logprobs=offered if most < 0 else min(offered, most),
            **options,
        )
        results = self.generate(prompts, sampling, use_tqdm=use_tqdm, lora_request=lora_request)
        return [self._as_beams(result, params.skip_special_tokens) for result in results]

    def _as_beams(self, result: RequestOutput, skips_special: bool) -> BeamSearchOutput:
        sequences = []
        for choice in result.outputs:
            tokens = result.prompt_token_ids + choice.token_ids
            tokenizer = self._tokenizer
            text = (
                tokenizer.decode(tokens, skip_special_tokens=skips_special) if tokenizer else None
            )
            sequences.append(
                BeamSearchSequence(
                    tokens,
                    choice.logprobs or [],
                    result.lora_request,
                    choice.cumulative_logprob or 0.0,
                    text,
                    choice.finish_reason,
                    choice.stop_reason,
                )
            )
        return BeamSearchOutput(sequences)

    def sleep(self, level: int = 1, mode: str = "abort") -> None:
        """Level 0 stops the steps, 1 also frees the cache and the device, and 2 the weights too.
        `mode` is for other threads' running requests: "abort", "wait" or "keep"."""
        self._model.sleep(level, mode, threading.current_thread())

    def wake_up(self, tags: Sequence[str] | None = None) -> bool:
        """Says whether it is awake: with `tags`, once "weights" and "kv_cache" have been named."""
        call(library.dunlin_wake_up, self._model.handle, to_json({"tags": tags}))
        return not self.is_sleeping()

    def is_sleeping(self) -> bool:
        return bool(library.dunlin_is_sleeping(self._model.handle))

    def reload_weights(
        self, weights_path: str | os.PathLike[str] | None = None, *, mode: str = "wait"
    ) -> None:
        """Takes the weights of a folder or a hub id, or reads the last ones' again."""
        path = None if weights_path is None else os.fsencode(weights_path)
        if path and b"\0" in path:
            raise ValueError("weights_path has a NUL character")
        call(library.dunlin_reload_weights, self._model.handle, path, to_json({"mode": mode}))

    def collective_rpc(
        self,
        method: str,
        timeout: float | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> list[None]:
        """vLLM's way to `reload_weights`, which is the only method."""
        if method != "reload_weights":
            raise ValueError(f"the only method is reload_weights, not {method!r:.80}")
        given = dict(kwargs or {})
        tensors = given.pop("weights_iterator", None)
        if args or tensors is not None or not given.pop("is_checkpoint_format", True):
            raise ValueError("weights come from a checkpoint: give its folder as weights_path")
        self.reload_weights(**given)
        return [None]

    def reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        """False if requests are running and are not to be reset. There is no connector."""
        was_reset = ctypes.c_bool()
        arguments = self._model.handle, reset_running_requests, ctypes.byref(was_reset)
        call(library.dunlin_reset_prefix_cache, *arguments)
        return was_reset.value
