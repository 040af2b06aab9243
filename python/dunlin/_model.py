"""An open model's handle, and the library's logs and progress while it opens."""

import atexit
import ctypes
import json
import logging
import os
import threading
import weakref
from concurrent.futures import Future
from typing import Any

from dunlin._native import LogHandler, ProgressHandler, call, library, to_json
from dunlin._progress import Progress

logger = logging.getLogger("dunlin")
TASK_COMPILING = "Compiling for the device"
LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING)


def _close(handle: ctypes.c_void_p, process: int) -> None:
    if os.getpid() == process:
        library.dunlin_close(handle)


class Model:
    """It closes when the last reference goes, so never under a thread that is using it."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self._handle, self._process = ctypes.c_void_p(), os.getpid()
        # Before opening, so that nothing can come between the two. Closing NULL does nothing.
        closer = weakref.finalize(self, _close, self._handle, self._process)
        closer.atexit = False  # a daemon thread may still be generating
        call(library.dunlin_open, os.fsencode(name), to_json(options), ctypes.byref(self._handle))
        self.report: dict[str, Any] = json.loads(library.dunlin_describe(self._handle))
        self._sleeper: threading.Thread | None = None

    def sleep(self, level: int, mode: str, sleeper: threading.Thread | None) -> None:
        """`sleeper` is the thread that is expected to wake it."""
        call(library.dunlin_sleep, self.handle, to_json({"level": level, "mode": mode}))
        self._sleeper = sleeper

    def check_awake(self) -> None:
        """Other threads may wait for the waking, but the sleeper would wait for itself."""
        if self._sleeper is threading.current_thread() and library.dunlin_is_sleeping(self.handle):
            raise RuntimeError("this LLM sleeps; call wake_up first")

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("an LLM's threads do not survive a fork; open one in each process")

    @property
    def handle(self) -> ctypes.c_void_p:
        self.check_process()
        return self._handle


class _Opener(threading.Thread):
    """Python handles Ctrl-C only between calls, so the one long call has its own thread."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self._arguments = name, options
        self._progress: Progress | None = None
        self.opened: Future[Model] = Future()
        self.abandoned = False

    def run(self) -> None:
        try:
            self.opened.set_result(Model(*self._arguments))
        except Exception as failure:
            self.opened.set_exception(failure)
        if self._progress:
            self._progress.close()

    def report(self, task: str, done: int, total: int) -> bool:
        megabytes = f"{done / 1e6:.1f} of {total / 1e6:.1f} MB"
        programs = f"{done} of {total} programs"
        self._progress = self._progress or Progress(task)
        self._progress.show(done, total, programs if task == TASK_COMPILING else megabytes)
        if done == total:
            self._progress.close()
            self._progress = None
        return not self.abandoned


def open_model(name: str, options: dict[str, Any]) -> Model:
    opener = _Opener(name, options)
    try:
        opener.start()
        return opener.opened.result()
    finally:
        opener.abandoned = True


def _on_log(_user: int, level: int, message: bytes) -> None:
    logger.log(LOG_LEVELS[level], "%s", message.decode(errors="replace"))


def _on_progress(_user: int, task: bytes, done: int, total: int) -> bool:
    thread = threading.current_thread()
    return not isinstance(thread, _Opener) or thread.report(os.fsdecode(task), done, total)


def _set_handlers(on_log: Any, on_progress: Any) -> None:
    library.dunlin_set_log_handler(on_log, LOG_LEVELS.index(logging.INFO), None)
    library.dunlin_set_progress_handler(on_progress, None)


_HANDLERS = LogHandler(_on_log), ProgressHandler(_on_progress)  # alive while the library has them
_set_handlers(*_HANDLERS)
atexit.register(_set_handlers, None, None)
