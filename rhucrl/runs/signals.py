"""Requests to stop: Ctrl-C, SIGTERM, and the signal that announces a timeout on Slurm."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

PREEMPT_SIGNAL_NAME = "SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")
STOP_SIGNALS = [
    number
    for number in signal.Signals
    if number.name in {"SIGINT", "SIGTERM", PREEMPT_SIGNAL_NAME, "SIGUSR2"}
]


class Interrupted(KeyboardInterrupt):
    """A signal has ended the work. What was saved is intact, and the same command continues."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_code = 128 + number


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Send the stop signals to `handler` within the block. Only the main thread gets them."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    restorable = [number for number in numbers if signal.getsignal(number) is not None]
    previous = {number: signal.signal(number, handler) for number in restorable}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)


def raise_interrupted(number: int, frame: FrameType | None = None) -> None:
    raise Interrupted(number)


@contextmanager
def record_stop_signals() -> Iterator[list[int]]:
    """Collect stop signals in a list instead of acting on them. A second Ctrl-C does act."""
    received: list[int] = []

    def record_signal(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise_interrupted(number)
        received.append(number)

    with handle_stop_signals(record_signal):
        yield received


@contextmanager
def defer_stop_signals() -> Iterator[list[int]]:
    """Defer stop signals until the block ends, then pass the first to its usual handler."""
    with record_stop_signals() as received:
        yield received
    if received:
        signal.raise_signal(received[0])
        raise_interrupted(received[0])
