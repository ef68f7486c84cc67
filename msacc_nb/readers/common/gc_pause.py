"""Hold off the cycle collector while many small objects are built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """Headers and graphs make no cycles, and the collector's rescans would take a third of the time.

    It holds for the whole process, so it is only for stretches that wait for nothing and run none of the user's code.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
