"""CasADi's bindings clear any error that is raised while they try their overloads, a Ctrl-C among them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Raises a Ctrl-C again at the end, if it was swallowed on the way."""
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (is_default and threading.current_thread() is threading.main_thread()):
        yield
        return
    pressed = False

    def interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if pressed:
            raise KeyboardInterrupt
