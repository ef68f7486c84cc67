"""Leave a process with a tight memory cap (`ulimit -d` or `-v`, as batch systems set) its whole allowance."""

import mmap
import os
import sys
from contextlib import suppress

_ARROWS_RESERVATION = 1 << 30
_ROOMY = 4 << 30


def _cap() -> int | None:
    if sys.platform != "linux":
        return None
    import resource

    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    return min((cap for cap in caps if cap != resource.RLIM_INFINITY), default=None)


def is_tight() -> bool:
    """Whether there is a cap of which Arrow may have left little."""
    return (_cap() or _ROOMY) < _ROOMY


def spare_arrows_reservation() -> None:
    """Arrow's default allocator reserves a gigabyte on first use, which a cap counts though it is never touched."""
    cap = _cap() or _ROOMY
    if cap >= _ROOMY:
        return
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if "pyarrow" in sys.modules and cap > _ARROWS_RESERVATION:
        # It has read the variable already, but settles for less if a gigabyte is not free at its first use.
        with suppress(OSError), mmap.mmap(-1, cap - _ARROWS_RESERVATION, mmap.MAP_PRIVATE):
            sys.modules["pyarrow"].allocate_buffer(1)
