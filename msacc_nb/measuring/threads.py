"""How many threads to use, and the sharing of one tensor's boxes among them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from threading import Event

from msacc_nb.core import Box
from msacc_nb.memory_cap import is_tight

MAX_THREADS = 16
"""Each thread has its own buffers, and memory bandwidth runs out before this."""
_MOST_SHARES = 4  # a scan's NumPy temporaries are several times a thread's buffers
_FEWEST_BOXES = 2


def thread_count() -> int:
    return min(os.process_cpu_count() or 1, MAX_THREADS)


def in_shares[Result](scan: Callable[[Iterator[Box]], Result], boxes: Sequence[Box]) -> list[Result]:
    """`scan` of each of a few runs of the boxes, in order. The runs do not depend on the number of cores."""
    count = min(_MOST_SHARES, len(boxes) // _FEWEST_BOXES)
    if count < 2:
        return [scan(iter(boxes))]
    stop = Event()

    def scan_share(share: int) -> Result:
        run = boxes[share * len(boxes) // count : (share + 1) * len(boxes) // count]
        return scan(takewhile(lambda _: not stop.is_set(), run))

    if is_tight():
        return list(map(scan_share, range(count)))
    with ThreadPoolExecutor(min(count, thread_count()), "msacc_nb") as threads:
        try:
            return list(threads.map(scan_share, range(count)))
        finally:  # after an interrupt or an error, the others end at their next box
            stop.set()
