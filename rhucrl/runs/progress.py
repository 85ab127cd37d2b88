"""Messages and progress bars. They go to standard error, so standard output holds only results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

PHASE_BAR_DELAY_SECONDS = 2.0  # a shorter phase draws no bar
LOG_FILE_INTERVAL_SECONDS = 30.0  # between redraws, because a log file keeps each one


class Progress:
    def __init__(self, shown: bool = True) -> None:
        self._shown = shown

    def show_message(self, message: str) -> None:
        if self._shown:
            tqdm.write(message, file=sys.stderr)

    def open_bar(
        self, description: str, total: float, counter: str = "", **options: Any
    ) -> "tqdm[Any]":
        """`counter` is a tqdm format for the amount done, and `options` go to tqdm."""
        is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        times = "[{elapsed}, {remaining} left{postfix}]"
        return tqdm(
            desc=description,
            total=total,
            bar_format="{desc}: {percentage:3.0f}%|{bar}| " + counter + times,
            disable=not self._shown,
            mininterval=0.2 if is_interactive else LOG_FILE_INTERVAL_SECONDS,
            maxinterval=2 * LOG_FILE_INTERVAL_SECONDS,
            miniters=0,
            smoothing=0.1,
            **options,
        )

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Within the block, `track_progress` draws its bars here."""
        token = _active_progress.set(self)
        try:
            yield
        finally:
            _active_progress.reset(token)


_active_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


def open_phase_bar(description: str, total: float) -> "tqdm[Any]":
    """A bar of the active `Progress`, which appears once the phase has lasted a moment."""
    progress = _active_progress.get() or Progress(shown=False)
    return progress.open_bar(description, total, delay=PHASE_BAR_DELAY_SECONDS)


@contextmanager
def track_progress(description: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yields a function that takes the amount of `total` done since its last call."""
    with open_phase_bar(description, total) as bar:
        yield lambda amount: bar.update(min(amount, total - bar.n))
