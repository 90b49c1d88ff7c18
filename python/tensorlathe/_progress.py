"""Shows how far long work has come."""

import sys
import time
from collections.abc import Callable

#: `None` draws a bar in a terminal or a notebook, `True` does so anywhere, and `False` nowhere. A function gets the
#: share that is done.
Progress = bool | Callable[[float], object] | None

#: Work that ends sooner than this, in seconds, gets no bar.
_PATIENCE = 1.0
_WIDTH = 30


class Reporter:
    """A context manager that yields the engine's progress callback, and clears the bar on exit."""

    def __init__(self, title: str, progress: Progress) -> None:
        self._title = title
        self._progress = progress
        self._start = time.monotonic()
        self._line = ""

    def __enter__(self) -> Callable[[float], object] | None:
        if callable(self._progress):
            return self._progress
        return None if self._progress is False else self._draw

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._line:
            print(f"\r{' ' * len(self._line)}\r", end="", file=sys.stderr, flush=True)
        if callable(self._progress) and failure is None:
            self._progress(1.0)

    def _draw(self, share: float) -> None:
        seconds = time.monotonic() - self._start
        if seconds < _PATIENCE or not (self._progress or _is_watched()):
            return
        line = f"{self._title} [{'#' * int(share * _WIDTH):{_WIDTH}}] {share:4.0%} {seconds:.0f} s"
        if line != self._line:
            self._line = line
            print(f"\r{line}", end="", file=sys.stderr, flush=True)


def _is_watched() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
