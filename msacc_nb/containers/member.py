"""One entry of a file that holds several tensors."""

from typing import NamedTuple

from msacc_nb.core import Form


class Member(NamedTuple):
    keys: tuple[str | int, ...]
    """The way to it through dicts and lists, in which a number is a position. Empty for a file's bare tensor."""
    form: Form | None
    offset: int = 0
    error: str = ""
    note: str = ""
    is_tensor: bool = True
    """False for an object that has no values to compare. `error` says what it is."""

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))
