"""What stands over all the trainings of one fit or command: Ctrl-C, and checkpoints to resume from."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from leanfit.training.checkpoint import Checkpoint


@dataclass
class Supervisor:
    """While it is `patient` and training has begun, a first Ctrl-C only asks the loop to wrap up."""

    next_checkpoint: Callable[[], Checkpoint | None] = lambda: None
    patient: bool = False
    has_begun: bool = False
    interrupted: bool = False

    def hear_interrupt(self, *_: Any) -> None:
        waits, self.interrupted = self.patient and self.has_begun and not self.interrupted, True
        if not waits:
            raise KeyboardInterrupt

    def lose_patience(self) -> None:
        """There is a model to keep now, so Ctrl-C may stop all at once, and so does one that was put off."""
        self.patient = False
        if self.interrupted:
            raise KeyboardInterrupt


_current: ContextVar[Supervisor] = ContextVar("supervisor")


def supervisor() -> Supervisor:
    """Other threads and processes have none, and get one that does nothing."""
    return _current.get(Supervisor())


@contextmanager
def supervised(own: Supervisor) -> Iterator[Supervisor]:
    is_main = threading.current_thread() is threading.main_thread()
    listens = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    token = _current.set(own)
    if listens:
        signal.signal(signal.SIGINT, own.hear_interrupt)
    try:
        yield own
    finally:
        _current.reset(token)
        if listens:
            signal.signal(signal.SIGINT, signal.default_int_handler)
