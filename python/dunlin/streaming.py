"""An answer as it is written."""

import os
import threading
import weakref
from collections import deque

from dunlin._request import WAIT_MS, Request
from dunlin.outputs import CompletionOutput


def _release(request: Request, process: int) -> None:
    if os.getpid() == process:
        request.release()


class Stream:
    """Gives a CompletionOutput for each token, with only what that adds to its choice. Closing or
    dropping the stream cancels the request. `result` is whole once the stream has ended."""

    def __init__(self, request: Request) -> None:
        self.result = request.result
        self._request = request
        self._ready: deque[CompletionOutput] = deque()
        self._lock = threading.Lock()  # another thread may close it
        self._is_closed = False
        self._release = weakref.finalize(self, _release, request, os.getpid())
        self._release.atexit = False
        request.on_piece = self._ready.append
        request.submit()

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> CompletionOutput:
        while not (piece := self._poll(WAIT_MS)):
            if self._has_ended:
                raise StopIteration
            self._request.model.check_awake()
        return piece

    @property
    def _has_ended(self) -> bool:
        return self._is_closed or not (self._ready or self._request.is_running)

    def _poll(self, wait_ms: int) -> CompletionOutput | None:
        try:
            with self._lock:
                if not self._has_ended and not self._ready:
                    self._request.read(wait_ms, most=1)
                return self._ready.popleft() if self._ready else None
        except BaseException:  # after Ctrl-C too, which may have lost an output
            self.close()
            raise

    def _cancel(self) -> None:
        """Unlike `close`, this leaves the choices' last outputs to be read."""
        with self._lock:
            self._request.cancel()

    def close(self) -> None:
        self._is_closed = True
        with self._lock:
            self._ready.clear()
            self._release()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
