"""Submits requests, and gathers the library's outputs into results."""

import ctypes
import errno
import math
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from dunlin._model import Model
from dunlin._native import FINISH_REASONS, Output, call, library, text_at, to_json
from dunlin._progress import Progress
from dunlin._prompts import ReadPrompt
from dunlin._replies import ReplyParser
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
    def __init__(
        self,
        model: Model,
        result: RequestOutput,
        options: dict[str, Any],
        prompt: ReadPrompt,
        detokenize: bool = True,
    ) -> None:
        self.model, self._prompt, self._options = model, prompt, options
        self._detokenize = detokenize
        self._lists_tokens = False
        self._is_parsed = detokenize and prompt.chat is not None
        self._handle = ctypes.c_void_p()
        self._pieces: list[list[str]] = []
        self._parsers: dict[int, ReplyParser] = {}
        self._unfinished = 0
        self._is_between_reads = False
        self.result = result
        self.on_piece: Callable[[CompletionOutput], None] | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._handle)

    def fileno(self) -> int:
        """It is readable while there is something to read."""
        descriptor = int(library.dunlin_request_fd(self._handle))
        if descriptor < 0:
            raise OSError(errno.EMFILE, "the process has no descriptor left for a request")
        return descriptor

    def _send(self, handle: Any) -> None:
        model, prompt, options = self.model.handle, self._prompt, to_json(self._options)
        if prompt.chat:
            call(library.dunlin_submit_chat, model, prompt.chat, options, handle)
        elif prompt.embeddings:
            address, count = prompt.embeddings.buffer_info()
            shape = count // prompt.width, prompt.width
            call(library.dunlin_submit_embeddings, model, address, *shape, options, handle)
        else:
            ids = array("i", prompt.token_ids)
            call(library.dunlin_submit, model, *ids.buffer_info(), options, handle)

    def check(self) -> None:
        """Raises what `submit` would, and runs nothing."""
        self._send(None)

    def submit(self) -> None:
        self._send(ctypes.byref(self._handle))
        count = ctypes.c_size_t()
        tokens = library.dunlin_request_prompt(self._handle, ctypes.byref(count))
        self.result.prompt_token_ids = [] if self._prompt.embeddings else tokens[: count.value]
        self._unfinished = int(self._options.get("n", 1))
        self._pieces = [[] for _ in range(self._unfinished)]
        self.result.outputs = [
            CompletionOutput(index, lora_request=self.result.lora_request)
            for index in range(self._unfinished)
        ]
        if "prompt_logprobs" in self._options:
            self.result.prompt_logprobs = [None]
        self._lists_tokens = len(self._options.get("logprob_token_ids", ())) > 0
        if "logprobs" in self._options or self._lists_tokens:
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

    def read(self, wait_ms: int, most: float = math.inf) -> int:
        """Takes the outputs that are ready, up to `most` tokens, and counts those."""
        output, tokens = ctypes.POINTER(Output)(), 0
        self.model.check_process()
        self._is_between_reads = False
        while self._unfinished:
            if tokens < most:
                call(library.dunlin_next, self._handle, wait_ms, ctypes.byref(output))
            if tokens >= most or not output:
                self._is_between_reads = True
                return tokens
            tokens += self._take(output.contents)
            wait_ms = 0
        self.result.finished = all(each.finish_reason != "abort" for each in self.result.outputs)
        self.release()
        return tokens

    def _describe(self, token: int, logprob: float, rank: int | None) -> Logprob:
        length = ctypes.c_size_t()
        text = library.dunlin_token_bytes(self.model.handle, token, ctypes.byref(length))
        spelled = text_at(text, length.value) if self._detokenize else None
        return Logprob(logprob, rank, spelled)

    def _logprobs(self, output: Output) -> dict[int, Logprob]:
        found = {output.token: self._describe(output.token, output.logprob, output.rank)}
        for rank, other in enumerate(output.top[: output.top_count], start=1):
            if output.is_prompt or not self._lists_tokens:
                found[other.token] = self._describe(other.token, other.logprob, rank)
            elif other.token != output.token:
                found[other.token] = self._describe(other.token, other.logprob, None)
        return found

    def _take(self, output: Output) -> bool:
        self.result.num_cached_tokens = output.cached_tokens
        if output.is_prompt:
            assert self.result.prompt_logprobs is not None
            self.result.prompt_logprobs.append(self._logprobs(output))
            return False
        choice = self.result.outputs[output.choice]
        text = text_at(output.text, output.text_length) if self._detokenize else ""
        self._pieces[choice.index].append(text)
        if output.token >= 0:
            choice.token_ids.append(output.token)
            if choice.logprobs is not None:
                choice.logprobs.append(self._logprobs(output))
                choice.cumulative_logprob += output.logprob
        if output.finish:
            self._finish(choice, output)
        if self.on_piece:
            self.on_piece(self._piece(choice, text, output))
        return bool(output.token >= 0)

    def _piece(self, choice: CompletionOutput, text: str, output: Output) -> CompletionOutput:
        """What the output has added to the choice."""
        start = len(choice.token_ids) - (output.token >= 0)
        logprobs = None if choice.logprobs is None else choice.logprobs[start:]
        piece = replace(
            choice, text=text, token_ids=choice.token_ids[start:], logprobs=logprobs, tool_calls=[]
        )
        if self._is_parsed:
            if choice.index not in self._parsers:
                self._parsers[choice.index] = ReplyParser(self._handle)
            self._parsers[choice.index].split(piece, output.finish)
        return piece

    def _finish(self, choice: CompletionOutput, output: Output) -> None:
        choice.text = "".join(self._pieces[choice.index])
        self._pieces[choice.index].clear()
        choice.finish_reason = FINISH_REASONS[output.finish]
        if output.stop_string:
            choice.stop_reason = text_at(output.stop_string, output.stop_string_length)
        elif output.stop_token >= 0:
            choice.stop_reason = output.stop_token
        if self._is_parsed:
            ReplyParser(self._handle).split(choice, output.finish)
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
            if not requests[place].is_running:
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
