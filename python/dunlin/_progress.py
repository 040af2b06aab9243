"""A line of progress on stderr."""

import shutil
import sys
import time

BAR_WIDTH = 20
REDRAW_S, LOG_LINE_S = 0.1, 10.0


class Progress:
    def __init__(self, task: str) -> None:
        self._task = task
        # A notebook is no terminal, but it redraws a line all the same.
        self._redraws = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._started = self._shown = time.monotonic()
        self._width = 0

    @property
    def elapsed_s(self) -> float:
        return max(time.monotonic() - self._started, 1e-6)

    def show(self, done: int, total: int, figures: str) -> None:
        now = time.monotonic()
        if done < total and now - self._shown < (REDRAW_S if self._redraws else LOG_LINE_S):
            return
        self._shown = now
        share = done / total if total else 1.0
        line = f"{self._task} {int(100 * share):3}% {figures}"
        if self._redraws:
            line += f" [{'#' * int(share * BAR_WIDTH):{BAR_WIDTH}}]"
            line = line.ljust(self._width)[: shutil.get_terminal_size().columns - 1]
            self._width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._width:
            print(file=sys.stderr, flush=True)
        self._width = 0
