"""Leave a process with a memory cap (`ulimit -d` or `-v`, as batch systems set) its whole allowance."""

import os
import sys


def spare_arrows_reservation() -> None:
    """Arrow's default allocator reserves a gigabyte at once, which a cap counts though it is never touched.

    Arrow reads the variable when pandas first imports it, so this helps only if we are imported first.
    """
    if sys.platform == "linux":
        import resource

        if any(
            resource.getrlimit(cap)[0] != resource.RLIM_INFINITY for cap in (resource.RLIMIT_DATA, resource.RLIMIT_AS)
        ):
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
