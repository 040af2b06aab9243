"""Submits requests, and gathers the library's outputs into results."""

import ctypes
from array import array
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from dunlin._model import Model
from dunlin._native import FINISH_REASONS, Output, call, library, text_at, to_json
from dunlin._progress import Progress
from dunlin.outputs import CompletionOutput, Logprob, RequestOutput

# The engine looks at every submitted request in each step, so a long list is fed in as it drains.
MOST_SUBMITTED = 4096
WAIT_MS = 50  # also how long Ctrl-C may take


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Says which of many prompts an exception is about."""
    try:
        yield
    except (UnicodeError, OverflowError) as cause:
        raise ValueError(f"{place}: {cause}") from cause
    except Exception as failure:
        failure.args = (f"{place}: {failure}",)
        raise


class Request:
    """The prompt is `chat`, as JSON, or else the result's token ids."""

    def __init__(
        self, model: Model, result: RequestOutput, options: dict[str, Any], chat: bytes | None
    ) -> None:
        self._model, self._chat = model, chat
        self._options = {name: value for name, value in options.items() if name != "detokenize"}
        self._detokenize = options.get("detokenize", True)
        self._handle = ctypes.c_void_p()
        self._pieces: list[list[str]] = []
        self._unfinished = 0
        self._is_between_reads = False
        self.result = result

    def _send(self, handle: Any) -> None:
        model, options = self._model.handle, to_json(self._options)
        if self._chat:
            call(library.dunlin_submit_chat, model, self._chat, options, handle)
        else:
            ids = array("i", self.result.prompt_token_ids)
            call(library.dunlin_submit, model, *ids.buffer_info(), options, handle)

    def check(self) -> None:
        """Raises what `submit` would, and runs nothing."""
        self._send(None)

    def submit(self) -> None:
        self._send(ctypes.byref(self._handle))
        count = ctypes.c_size_t()
        tokens = library.dunlin_request_prompt(self._handle, ctypes.byref(count))
        self.result.prompt_token_ids = tokens[: count.value]
        self._unfinished = int(self._options.get("n", 1))
        self._pieces = [[] for _ in range(self._unfinished)]
        self.result.outputs = [
            CompletionOutput(index, lora_request=self.result.lora_request)
            for index in range(self._unfinished)
        ]
        if "prompt_logprobs" in self._options:
            self.result.prompt_logprobs = [None]
        if "logprobs" in self._options:
            for choice in self.result.outputs:
                choice.logprobs, choice.cumulative_logprob = [], 0.0
        self._is_between_reads = True

    def cancel(self) -> None:
        if self._handle:
            library.dunlin_cancel(self._handle)

    def salvage(self) -> None:
        """Reads what is ready, unless an exception may have lost one of its outputs."""
        if self._is_between_reads:
            with suppress(Exception, KeyboardInterrupt):
                self.read(0)

    def release(self) -> None:
        handle, self._handle = self._handle, ctypes.c_void_p()
        library.dunlin_release(handle)

    def read(self, wait_ms: int) -> int:
        """Takes the outputs that are ready, and counts the tokens among them."""
        output, tokens = ctypes.POINTER(Output)(), 0
        self._is_between_reads = False
        while self._unfinished:
            call(library.dunlin_next, self._handle, wait_ms, ctypes.byref(output))
            if not output:
                self._is_between_reads = True
                return tokens
            tokens += self._take(output.contents)
            wait_ms = 0
        self.result.finished = all(each.finish_reason != "abort" for each in self.result.outputs)
        self.release()
        return tokens

    def _describe(self, token: int, logprob: float, rank: int) -> Logprob:
        length = ctypes.c_size_t()
        text = library.dunlin_token_bytes(self._model.handle, token, ctypes.byref(length))
        spelled = text_at(text, length.value) if self._detokenize else None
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
        if output.text_length and self._detokenize:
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


def _drive(
    requests: dict[str, Request], submitted: deque[str], at_once: int, progress: Progress | None
) -> None:
    unsent = iter(requests)
    done = tokens = 0
    while done < len(requests):
        for place in islice(unsent, max(MOST_SUBMITTED, at_once) - len(submitted)):
            submitted.append(place)
            with blaming(place):
                requests[place].submit()
        # The engine mostly serves the oldest first, and the others' outputs can wait.
        for index, place in enumerate(list(islice(submitted, at_once))):
            with blaming(place):
                tokens += requests[place].read(WAIT_MS if index == 0 else 0)
            if requests[place].result.finished:
                submitted.remove(place)
                done += 1
        if progress:
            speed = f"{tokens / progress.elapsed_s:.1f} tokens/s"
            progress.show(done, len(requests), f"{done} of {len(requests)} prompts, {speed}")


def run(
    requests: dict[str, Request], at_once: int, progress: Progress | None
) -> list[RequestOutput]:
    """Runs them all; their keys name them in messages. If anything is raised, also by Ctrl-C, the
    rest are cancelled, and those that have finished are read."""
    results = [request.result for request in requests.values()]
    submitted: deque[str] = deque()
    try:
        _drive(requests, submitted, at_once, progress)
    except BaseException:
        for place in reversed(submitted):
            requests[place].cancel()
        for place in submitted:
            requests[place].salvage()
        raise
    finally:
        for place in reversed(submitted):
            requests[place].release()
        if progress:
            progress.close()
    return results
