"""Submits requests, and gathers the library's outputs into results."""

import ctypes
from array import array
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any

from dunlin._model import Model
from dunlin._native import FINISH_REASONS, Output, call, library, text_at, to_json
from dunlin._progress import Progress
from dunlin.outputs import CompletionOutput, Logprob, RequestOutput

# The engine looks at every submitted request in each step, so a long list is fed in as it drains.
MOST_SUBMITTED = 4096
WAIT_MS = 50  # also how long Ctrl-C may take


class Request:
    def __init__(self, model: Model, result: RequestOutput, options: dict[str, Any]) -> None:
        self._model, self._options = model, options
        self._handle = ctypes.c_void_p()
        self._pieces: list[list[str]] = []
        self._unfinished = 0
        self.result = result

    def submit(self) -> None:
        ids = array("i", self.result.prompt_token_ids)
        arguments = *ids.buffer_info(), to_json(self._options), ctypes.byref(self._handle)
        call(library.dunlin_submit, self._model.handle, *arguments)
        self._unfinished = int(self._options.get("n", 1))
        self._pieces = [[] for _ in range(self._unfinished)]
        self.result.outputs = [CompletionOutput(index) for index in range(self._unfinished)]
        if "prompt_logprobs" in self._options:
            self.result.prompt_logprobs = [None]
        if "logprobs" in self._options:
            for choice in self.result.outputs:
                choice.logprobs, choice.cumulative_logprob = [], 0.0

    def release(self) -> None:
        handle, self._handle = self._handle, ctypes.c_void_p()
        library.dunlin_release(handle)

    def read(self, wait_ms: int) -> int:
        """Takes the outputs that are ready, and counts the tokens among them."""
        output, tokens = ctypes.POINTER(Output)(), 0
        while self._unfinished:
            call(library.dunlin_next, self._handle, wait_ms, ctypes.byref(output))
            if not output:
                return tokens
            tokens += self._take(output.contents)
            wait_ms = 0
        self.result.finished = True
        self.release()
        return tokens

    def _describe(self, token: int, logprob: float, rank: int) -> Logprob:
        length = ctypes.c_size_t()
        text = library.dunlin_token_bytes(self._model.handle, token, ctypes.byref(length))
        spelled = text_at(text, length.value) if self._options["detokenize"] else None
        return Logprob(logprob, rank, spelled)

    def _logprobs(self, output: Output) -> dict[int, Logprob]:
        found = {output.token: self._describe(output.token, output.logprob, output.rank)}
        for rank, other in enumerate(output.top[: output.top_count], start=1):
            found[other.token] = self._describe(other.token, other.logprob, rank)
        return found

    def _take(self, output: Output) -> bool:
        self.result.num_cached_tokens = output.cached_tokens
        if output.is_prompt:
            assert self.result.prompt_logprobs is not None
            self.result.prompt_logprobs.append(self._logprobs(output))
            return False
        choice = self.result.outputs[output.choice]
        if output.text_length and self._options["detokenize"]:
            self._pieces[choice.index].append(text_at(output.text, output.text_length))
        if output.token >= 0:
            choice.token_ids.append(output.token)
            if choice.logprobs is not None:
                choice.logprobs.append(self._logprobs(output))
                choice.cumulative_logprob += output.logprob
        if output.finish:
            self._finish(choice, output)
        return bool(output.token >= 0)

    def _finish(self, choice: CompletionOutput, output: Output) -> None:
        choice.text = "".join(self._pieces[choice.index])
        self._pieces[choice.index].clear()
        choice.finish_reason = FINISH_REASONS[output.finish]
        if output.stop_string:
            choice.stop_reason = text_at(output.stop_string, output.stop_string_length)
        elif output.stop_token >= 0:
            choice.stop_reason = output.stop_token
        self._unfinished -= 1


def run(requests: Sequence[Request], at_once: int, progress: Progress | None) -> None:
    """Runs them all. If anything is raised, also by Ctrl-C, the rest are cancelled."""
    unsent = iter(requests)
    submitted: deque[Request] = deque()
    done = tokens = 0
    try:
        while done < len(requests):
            for request in islice(unsent, max(MOST_SUBMITTED, at_once) - len(submitted)):
                submitted.append(request)
                request.submit()
            # The engine serves the oldest first, so only those can have outputs.
            oldest = list(islice(submitted, at_once))
            for index, request in enumerate(oldest):
                tokens += request.read(WAIT_MS if index == 0 else 0)
                if request.result.finished:
                    submitted.remove(request)
                    done += 1
            if progress:
                speed = f"{tokens / progress.elapsed_s:.1f} tokens/s"
                progress.show(done, len(requests), f"{done} of {len(requests)} prompts, {speed}")
    finally:
        for request in reversed(submitted):
            request.release()
        if progress:
            progress.close()
