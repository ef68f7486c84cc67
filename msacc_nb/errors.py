"""The one exception for bad input, and the wording that its messages share."""

from collections.abc import Iterable
from itertools import islice


class DumpError(ValueError):
    """A file, folder or table cannot be used. The message names it and says what to do."""


class PathError(DumpError):
    """A path that the user gave cannot be written, or does not exist."""


class PathNotFoundError(PathError, FileNotFoundError):
    """A path that the user gave does not exist."""


def explain(path: object, error: Exception) -> str:
    """Say why `path` could not be read, for an error or a row's `reason`."""
    if isinstance(error, DumpError):
        return str(error)
    if isinstance(error, FileNotFoundError):
        return f"{path} does not exist. Check the path; if the dump has moved, point to its new folder."
    if isinstance(error, OSError):
        return f"{path} cannot be read ({error.strerror or error}). Check its permissions and its disk."
    return f"{path}: {error}"


def some(names: Iterable[object], count: int = 4) -> str:
    """Quote the first few names.

    >>> some(["a", "b", "c"], 2)
    "'a', 'b', ..."
    """
    first = [repr(str(name)) for name in islice(names, count + 1)]
    return ", ".join(first[:count] + ["..."] * (len(first) > count))


def joined(*notes: object) -> str:
    """
    >>> joined("a", "", None, "b", "a")
    'a; b'
    """
    return "; ".join(dict.fromkeys(str(note) for note in notes if note))
