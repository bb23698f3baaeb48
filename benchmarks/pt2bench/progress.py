"""Says what a long command is doing, and its estimate so far, on standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from tqdm import tqdm

REDRAW_SECONDS = 0.5
LOG_SECONDS = 10.0


class Progress:
    """A terminal gets one line that changes, and a log gets a new line now and then."""

    def __init__(self, activity: str = "") -> None:
        self.activity = activity
        self._estimate = ""
        self._began = time.monotonic()
        self._last_logged = self._began
        self._is_shown = False

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """Show it from a thread of its own, because one compile can take minutes."""
        if self._is_shown:
            yield
            return
        ended = threading.Event()
        show = self._draw_until if sys.stderr.isatty() else self._log_until
        thread = threading.Thread(target=show, args=(ended,), daemon=True)
        self._is_shown = True
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._is_shown = False

    def set_estimate(self, estimate: str) -> None:
        is_first = not self._estimate
        self._estimate = estimate
        if is_first and estimate and not sys.stderr.isatty():
            self._log()

    def _line(self) -> str:
        elapsed = tqdm.format_interval(time.monotonic() - self._began)
        if not self._estimate:
            return f"  {elapsed} {self.activity}"
        return f"  {elapsed} {self.activity}; so far, {self._estimate}"

    def _draw_until(self, ended: threading.Event) -> None:
        if ended.wait(REDRAW_SECONDS):
            return
        with tqdm(desc=self._line(), bar_format="{desc}", leave=False, dynamic_ncols=True) as line:
            while not ended.wait(REDRAW_SECONDS):
                line.set_description_str(self._line())

    def _log_until(self, ended: threading.Event) -> None:
        while not ended.wait(REDRAW_SECONDS):
            if time.monotonic() - self._last_logged >= LOG_SECONDS:
                self._log()

    def _log(self) -> None:
        self._last_logged = time.monotonic()
        print(self._line(), file=sys.stderr, flush=True)
