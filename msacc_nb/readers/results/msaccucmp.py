"""msaccucmp's result CSV."""

from collections.abc import Collection

LOOKS_FOR = "msaccucmp's result (Index, NPUDump, ...)"


def is_header(keys: Collection[str]) -> bool:
    return False
